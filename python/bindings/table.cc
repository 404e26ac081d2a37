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
                         const std::optional<Batch>& out, const std::optional<RankTuple>& rank,
                         Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  return self.Share(self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Samples(size, {draw, device, prefetch, beta_schedule.value_or(nullptr), wait,
                                      out, rank ? std::optional(RankOf(*rank)) : std::nullopt});
  }));
}

void AwaitSample(const BoundTable& self, int64_t size, const nb::dict& options, Timeout timeout) {
  const DrawOptions draw = DrawOptionsOf(self, options);
  self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.AwaitSample(size, {draw, {}, wait});
  });
}

// As the first fields of ReadOptions.
using Reading = std::tuple<std::vector<std::string>, bool, OptionalText>;

ReadOptions ReadOptionsOf(const Reading& reading, const Wait& wait) {
  return {std::get<0>(reading), std::get<1>(reading), std::get<2>(reading), wait};
}

Bound<TableScan> OpenScan(const BoundTable& self, int64_t batch_size, std::optional<int64_t> newest,
                          const Reading& reading, Timeout timeout) {
  return self.Share(self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Scan(batch_size, ReadOptionsOf(reading, wait), newest);
  }));
}

Bound<TableScan> OpenEpisodes(const BoundTable& self, bool partial, const Reading& reading,
                              Timeout timeout) {
  return self.Share(self.Ask(timeout, [&](const Wait& wait) {
    return self.handle.Episodes(ReadOptionsOf(reading, wait), partial);
  }));
}

Batch GetFrames(const BoundTable& self, const Vector<int64_t>& keys, const Shape& shape,
                const Reading& reading, Timeout timeout) {
  return self.Ask(timeout, [&](const Wait& wait) -> StatusOr<Batch> {
    FOREBAY_ASSIGN(const Batch frames,
                   self.handle.Get(SpanOf(keys), ReadOptionsOf(reading, wait), shape));
    // One key without an axis gives one frame without an axis.
    return frames.Reshaped(shape);
  });
}

template <auto kMethod>
auto UpdateFrames(const BoundTable& self, const Vector<int64_t>& keys, const Batch& columns,
                  bool uncast, Timeout timeout) {
  return self.Ask(timeout, [&](const Wait& wait) {
    return (self.handle.*kMethod)(SpanOf(keys), columns, {uncast, wait});
  });
}

std::vector<int64_t> OwnedKeys(const BoundTable& self, Timeout timeout) {
  v1::ListKeysRequest request;
  request.set_kind(v1::ListKeysRequest::OWNED);
  const v1::KeyRuns runs =
      self.Ask(timeout, [&](const Wait& wait) { return self.handle.ListKeys(request, wait); });
  return {runs.bounds().begin(), runs.bounds().end()};
}

}  // namespace

void BindTable(nb::module_& module) {
  nb::class_<BoundSamples>(module, "SampleStream")
      .def("next",
           [](BoundSamples& self, ForeignStream stream, Timeout timeout) {
             return self.Ask(timeout,
                             [&](const Wait& wait) { return self.handle.Next(wait, stream); });
           })
      .def("await_next",
           [](BoundSamples& self, Timeout timeout) {
             return self.Ask(timeout,
                             [&](const Wait& wait) { return self.handle.AwaitNext(wait); });
           })
      .def("close", [](BoundSamples& self) {
        const WithoutGil released;
        self.handle.Close();
      });

  nb::class_<Bound<TableScan>>(module, "TableScan")
      .def("next", WithTimeout<TableScan>(&TableScan::Next));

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
      .def("await_sample", AwaitSample)
      .def("scan", OpenScan)
      .def("episodes", OpenEpisodes)
      .def("get", GetFrames)
      .def("owned_keys", OwnedKeys)
      .def("update", UpdateFrames<&Table::Update>)
      .def("send_update", UpdateFrames<&Table::SendUpdate>)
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
