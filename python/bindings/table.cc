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

// As the last fields of WriteOptions: the stream, the columns, the priorities and the mask.
using OnGpu =
    std::tuple<ForeignStream, std::optional<Batch>, std::optional<Batch>, std::optional<Batch>>;

nb::bytearray BytesOf(const std::vector<int64_t>& keys) {
  return nb::bytearray(keys.data(), keys.size() * sizeof(int64_t));
}

// For every kind of write. Only a step has a mask.
template <auto kMethod>
auto Write(const BoundTable& self, const Batch& batch, const Vector<bool>& mask,
           const Vector<double>& priorities, const std::optional<OnGpu>& on_gpu,
           const OptionalText& writer, const OptionalText& origin, Timeout timeout) {
  const auto write = [&](const Wait& wait) {
    WriteOptions options = {SpanOf(priorities), writer, wait, origin};
    if (on_gpu)
      std::tie(options.stream, options.gpu_columns, options.gpu_priorities, options.gpu_mask) =
          *on_gpu;
    if constexpr (std::is_invocable_v<decltype(kMethod), Table, Batch, WriteOptions>) {
      return (self.handle.*kMethod)(batch, options);
    } else {
      return (self.handle.*kMethod)(batch, SpanOf(mask), options);
    }
  };
  if constexpr (std::is_same_v<decltype(write({})), StatusOr<std::vector<int64_t>>>) {
    return BytesOf(self.Ask(timeout, write));
  } else {
    return self.Ask(timeout, write);
  }
}

int64_t UpdatePriorities(const BoundTable& self, const Vector<int64_t>& keys,
                         const Vector<double>& priorities, Timeout timeout) {
  return self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.UpdatePriorities(SpanOf(keys), SpanOf(priorities), wait);
  });
}

void SendPriorities(const BoundTable& self, const Vector<int64_t>& keys,
                    const Vector<double>& priorities, Timeout timeout) {
  self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.SendPriorities(SpanOf(keys), SpanOf(priorities), wait);
  });
}

void SendPrioritiesOn(const BoundTable& self, const Batch& keys, const Batch& priorities,
                      ForeignStream stream, Timeout timeout) {
  self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.SendPriorities(keys, priorities, stream, wait);
  });
}

Batch SampleOnce(const BoundTable& self, int64_t size, const nb::dict& options,
                 const OptionalText& device, bool non_blocking, const std::optional<Batch>& out,
                 ForeignStream stream, Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  return self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Sample(size, {draw, device, wait, non_blocking, out, stream});
  });
}

Batch EmptyBatch(const BoundTable& self, int64_t size, const nb::dict& options,
                 const OptionalText& device, Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  return self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.EmptyBatch(size, {draw, device, wait});
  });
}

BoundSamples OpenSamples(const BoundTable& self, int64_t size, const nb::dict& options,
                         const OptionalText& device, std::optional<int64_t> prefetch,
                         const std::optional<std::function<double(int64_t)>>& beta_schedule,
                         const std::optional<Batch>& out, Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  return self.Share(self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Samples(
        size, {draw, device, prefetch, beta_schedule.value_or(nullptr), wait, out});
  }));
}

}  // namespace

void BindTable(nb::module_& module) {
  nb::class_<BoundSamples>(module, "SampleStream")
      .def("next",
           [](BoundSamples& self, ForeignStream stream, Timeout timeout) {
             return self.Ask(timeout,
                             [&](const Wait& wait) { return self.handle.Next(wait, stream); });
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
      .def("extend", Write<&Table::Extend>)
      .def("add_step", Write<&Table::AddStep>)
      .def("send_frames", Write<&Table::SendFrames>)
      .def("send_step", Write<&Table::SendStep>)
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
      .def("empty_batch", EmptyBatch)
      .def("update_priorities", UpdatePriorities)
      .def("send_priorities", SendPriorities)
      .def("send_priorities_on", SendPrioritiesOn)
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
