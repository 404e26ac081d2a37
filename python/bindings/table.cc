#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>

#include "python/bindings/handles.h"

namespace forebay::python {
namespace {

template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using BoundTable = Bound<Table>;
using BoundSamples = Bound<SampleStream>;
using OptionalText = std::optional<std::string>;

template <typename T>
std::span<const T> SpanOf(const Vector<T>& vector) {
  return {vector.data(), vector.size()};
}

DrawOptions DrawOptionsOf(const BoundTable& self, const nb::dict& given) {
  return OptionsOf<DrawOptions>("table " + Quote(self.handle.name()), given);
}

// For Add, Extend and SendFrames.
template <auto kMethod>
auto Write(const BoundTable& self, const Batch& batch, const Vector<double>& priorities,
           const OptionalText& writer, const OptionalText& origin, Timeout timeout) {
  return self.Ask(timeout, [&](const Wait& wait) {
    return (self.handle.*kMethod)(batch, {SpanOf(priorities), writer, wait, origin});
  });
}

nb::bytearray BytesOf(const std::vector<int64_t>& keys) {
  return nb::bytearray(keys.data(), keys.size() * sizeof(int64_t));
}

nb::bytearray AddStep(const BoundTable& self, const Vector<bool>& mask, const Batch& step,
                      const Vector<double>& priorities, const OptionalText& writer,
                      const OptionalText& origin, Timeout timeout) {
  return BytesOf(self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.AddStep(step, SpanOf(mask), {SpanOf(priorities), writer, wait, origin});
  }));
}

void SendStep(const BoundTable& self, const Vector<bool>& mask, const Batch& step,
              const Vector<double>& priorities, const OptionalText& writer,
              const OptionalText& origin, Timeout timeout) {
  self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.SendStep(step, SpanOf(mask), {SpanOf(priorities), writer, wait, origin});
  });
}

// For UpdatePriorities and SendPriorities.
template <auto kMethod>
auto Prioritize(const BoundTable& self, const Vector<int64_t>& keys,
                const Vector<double>& priorities, Timeout timeout) {
  return self.Ask(timeout, [&](const Wait& wait) {
    return (self.handle.*kMethod)(SpanOf(keys), SpanOf(priorities), wait);
  });
}

Batch SampleOnce(const BoundTable& self, int64_t size, const nb::dict& options,
                 const OptionalText& device, bool non_blocking, Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  return self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Sample(size, {draw, device, wait, non_blocking});
  });
}

BoundSamples OpenSamples(const BoundTable& self, int64_t size, const nb::dict& options,
                         const OptionalText& device, std::optional<int64_t> prefetch,
                         const std::optional<std::function<double(int64_t)>>& beta_schedule,
                         Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  return self.Share(self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Samples(size,
                               {draw, device, prefetch, beta_schedule.value_or(nullptr), wait});
  }));
}

}  // namespace

void BindTable(nb::module_& module) {
  nb::class_<BoundSamples>(module, "SampleStream")
      .def("next",
           [](BoundSamples& self, Timeout timeout) {
             return self.Ask(timeout, [&](const Wait& wait) { return self.handle.Next(wait); });
           })
      .def("close", [](BoundSamples& self) {
        const WithoutGil released;
        self.handle.Close();
      });

  using Rate = std::optional<double>;
  nb::class_<BoundTable>(module, "Table")
      .def_prop_ro("name", [](const BoundTable& self) { return self.handle.name(); })
      .def_prop_ro("device_option",
                   [](const BoundTable& self) { return self.handle.options().device(); })
      .def("status", StatusOf<Table>)
      .def("size", WithTimeout<Table>(&Table::Size))
      .def("add", Write<&Table::Add>)
      .def(
          "extend",
          [](const BoundTable& self, const Batch& batch, const Vector<double>& priorities,
             const OptionalText& writer, const OptionalText& origin, Timeout timeout) {
            return BytesOf(Write<&Table::Extend>(self, batch, priorities, writer, origin, timeout));
          })
      .def("add_step", AddStep)
      .def("send_frames", Write<&Table::SendFrames>)
      .def("send_step", SendStep)
      .def("await_writes_at_end",
           [](const BoundTable& self) {
             Waiting(std::nullopt,
                     [&](const Wait& wait) { return self.handle.AwaitWritesAtEnd(wait); });
           })
      .def("note_refused_write",
           [](const BoundTable& self, const OptionalText& writer, const Batch& ids) {
             self.handle.NoteRefusedWrite(writer, ids);
           })
      .def("end_episodes", WithTimeout<Table, OptionalText>(&Table::EndEpisodes))
      .def("sample", SampleOnce)
      .def("samples", OpenSamples)
      .def("update_priorities", Prioritize<&Table::UpdatePriorities>)
      .def("send_priorities", Prioritize<&Table::SendPriorities>)
      .def("flush", WithTimeout<Table>(&Table::Flush))
      .def("delete",
           [](const BoundTable& self, const Vector<int64_t>& keys, Timeout timeout) {
             return self.Ask(
                 timeout, [&](const Wait& wait) { return self.handle.Delete(SpanOf(keys), wait); });
           })
      .def("clear", WithTimeout<Table>(&Table::Clear))
      .def("configure", Configure<Table, TableOptions>)
      .def("set_rate_limit", WithTimeout<Table, Rate, Rate>(&Table::SetRateLimit));
}

}  // namespace forebay::python
