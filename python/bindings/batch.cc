#include "core/batch.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstring>

#include "core/data/batch_ops.h"
#include "core/data/columns.h"
#include "core/util/text.h"
#include "python/bindings/arrays.h"
#include "python/bindings/calling.h"

namespace forebay::python {
namespace {

// A name, a dtype's name and the shape of one frame.
using ColumnTuple = std::tuple<std::string, std::string, Shape>;

StatusOr<SchemaPtr> SchemaOf(const std::vector<ColumnTuple>& tuples,
                             const std::vector<std::string>& per_slice = {}) {
  std::vector<Column> columns;
  for (const auto& [name, dtype_name, shape] : tuples) {
    const std::optional<DType> dtype = DTypeNamed(dtype_name);
    if (!dtype) return Invalid("column {} has the dtype {}", Quote(name), dtype_name);
    columns.push_back({name, *dtype, shape,
                       std::find(per_slice.begin(), per_slice.end(), name) != per_slice.end()});
  }
  return Schema::Create(std::move(columns));
}

StatusOr<Batch> Zeros(const Shape& shape, const std::vector<ColumnTuple>& columns) {
  FOREBAY_ASSIGN(SchemaPtr schema, SchemaOf(columns));
  FOREBAY_ASSIGN(Batch batch, Batch::Allocate(std::move(schema), shape));
  for (size_t i = 0; i < batch.schema().size(); ++i) {
    std::memset(batch.data(i), 0, batch.rows() * batch.schema()[i].bytes());
  }
  return batch;
}

// It keeps the arrays alive, and nothing writes to it.
StatusOr<Batch> Borrow(const Shape& shape, const std::vector<ColumnTuple>& columns,
                       const nb::list& arrays, const std::vector<std::string>& per_slice) {
  FOREBAY_ASSIGN(SchemaPtr schema, SchemaOf(columns, per_slice));
  FOREBAY_ASSIGN(const int64_t rows, CountElements(shape));
  std::vector<Buffer> buffers(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    const size_t index = *schema->Find(std::get<0>(columns[i]));
    const Column& column = (*schema)[index];
    const auto [data, bytes] = BorrowBytes(arrays[i]);
    if (bytes != column.CountIn(shape, rows) * column.bytes()) {
      return Invalid("column {} has {} bytes, which its shape does not explain", Quote(column.name),
                     bytes);
    }
    buffers[index] = data;
  }
  return Batch(std::move(schema), shape, std::move(buffers));
}

// The caller vouches for the addresses, and keeps their memory for the call that takes the view.
StatusOr<Batch> ViewOnGpu(const Shape& shape, const std::vector<ColumnTuple>& columns,
                          const std::vector<uintptr_t>& addresses,
                          const std::vector<std::string>& per_slice, const std::string& gpu) {
  FOREBAY_ASSIGN(const Device device, Device::Parse(gpu));
  FOREBAY_ASSIGN(SchemaPtr schema, SchemaOf(columns, per_slice));
  FOREBAY_TRY(CountElements(shape).status());
  std::vector<Buffer> buffers(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    auto* const data = reinterpret_cast<std::byte*>(addresses.at(i));  // NOLINT(*-int-to-ptr)
    buffers[*schema->Find(std::get<0>(columns[i]))] = Buffer(Buffer(), data);
  }
  return Batch(std::move(schema), shape, std::move(buffers), {device});
}

// Each part keeps the named columns, and gets those of its `extras`. The caller vouches for the
// shapes and places.
StatusOr<Batch> InterleaveParts(std::vector<Batch> parts, const std::vector<Batch>& extras,
                                const std::vector<std::string>& names,
                                const std::vector<std::vector<int64_t>>& places) {
  const auto is_named = [&](const Column& c) {
    return std::ranges::find(names, c.name) != names.end();
  };
  for (size_t i = 0; i < parts.size(); ++i) {
    FOREBAY_ASSIGN(parts[i], parts[i].Select(is_named).With(extras.at(i)));
    FOREBAY_TRY(parts[0].schema().Expect(parts[i].schema(), "another table's sample"));
  }
  return Interleave(parts, places);
}

nb::dlpack::dtype DlpackType(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = NameOf(dtype)[0] == 'u' ? Code::UInt : Code::Int;
  if (IsFloat(dtype)) code = dtype == DType::kBfloat16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::kBool) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

size_t IndexOf(const Batch& batch, const std::string& name) {
  const std::optional<size_t> index = batch.schema().Find(name);
  if (!index) throw nb::key_error(name.c_str());
  return *index;
}

bool IsOnGpu(const Batch& batch, const std::string& name) {
  return batch.device().is_cuda() && name != column::kKey;
}

void AwaitCopies(const Batch& batch) {
  if (batch.in_transfer()) Released([&] { return batch.Wait(); });
}

nb::ndarray<nb::array_api> DlpackView(const Batch& batch, size_t index, nb::handle owner) {
  const Column& column = batch.schema()[index];
  const Shape axes = column.ShapeIn(batch.shape());
  const std::vector<size_t> shape(axes.begin(), axes.end());
  const bool on_gpu = IsOnGpu(batch, column.name);
  return {batch.data(index),
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          DlpackType(column.dtype),
          on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
          on_gpu ? batch.device().index() : 0};
}

nb::object ToNumpy(nb::pointer_and_handle<Batch> self, const std::string& name) {
  const Batch& batch = *self.p;
  const size_t index = IndexOf(batch, name);
  if (IsOnGpu(batch, name)) Raise(Invalid("column {} is not on the host", Quote(name)));
  AwaitCopies(batch);
  // Whoever gets it may upload it asynchronously, and will not say so.
  if (batch.is_pinned()) Unwrap(batch.UseOn(kLegacyStream));
  return NumpyView(self.h, index);
}

// DLPack gives memory back while the borrower's kernels may still be queued, so its stream is
// noted.
nb::ndarray<nb::array_api> Lend(nb::pointer_and_handle<Batch> self, const std::string& name,
                                std::optional<ForeignStream> stream) {
  const Batch& batch = *self.p;
  const size_t index = IndexOf(batch, name);
  if (stream && IsOnGpu(batch, name)) {
    Unwrap(batch.UseOn(*stream));
  } else {
    AwaitCopies(batch);
  }
  return DlpackView(batch, index, self.h);
}

ColumnTuple ToTuple(const Column& column) {
  return {column.name, NameOf(column.dtype), column.shape};
}

nb::list NamesOf(const Batch& batch) {
  nb::list names;
  for (const Column& column : batch.schema().columns()) names.append(column.name);
  return names;
}

}  // namespace

void BindBatch(nb::module_& module) {
  BindArrays(module);
  nb::class_<Batch>(module, "Batch")
      .def_static("zeros",
                  [](const Shape& shape, const std::vector<ColumnTuple>& columns) {
                    return Unwrap(Zeros(shape, columns));
                  })
      .def_static("borrow",
                  [](const Shape& shape, const std::vector<ColumnTuple>& columns,
                     const nb::list& arrays, const std::vector<std::string>& per_slice) {
                    return Unwrap(Borrow(shape, columns, arrays, per_slice));
                  })
      .def_static("view_on_gpu",
                  [](const Shape& shape, const std::vector<ColumnTuple>& columns,
                     const std::vector<uintptr_t>& addresses,
                     const std::vector<std::string>& per_slice, const std::string& gpu) {
                    return Unwrap(ViewOnGpu(shape, columns, addresses, per_slice, gpu));
                  })
      .def_static("interleave",
                  [](const std::vector<Batch>& parts, const std::vector<Batch>& extras,
                     const std::vector<std::string>& names,
                     const std::vector<std::vector<int64_t>>& places) {
                    return Released([&] { return InterleaveParts(parts, extras, names, places); });
                  })
      .def("address_for",
           [](const Batch& batch, const std::string& name, ForeignStream stream) {
             const size_t index = IndexOf(batch, name);
             Released([&] { return batch.ReadOn(stream); });
             return reinterpret_cast<uintptr_t>(batch.data(index));
           })
      .def("copy",
           [](const Batch& batch, const std::string& name) {
             return Released([&]() -> StatusOr<Batch> {
               FOREBAY_ASSIGN(const Device device, Device::Parse(name));
               FOREBAY_ASSIGN(const Batch on_host, batch.To(Device()));
               return device.is_cuda() ? on_host.To(device) : on_host.CopyOnHost({device});
             });
           })
      .def_prop_ro("shape", &Batch::shape)
      .def_prop_ro("device", [](const Batch& batch) { return batch.device().Name(); })
      .def_prop_ro("is_pinned", &Batch::is_pinned)
      .def_prop_ro("names", NamesOf)
      .def("column",
           [](const Batch& batch, const std::string& name) {
             return ToTuple(batch.schema()[IndexOf(batch, name)]);
           })
      .def("shape_of",
           [](const Batch& batch, const std::string& name) {
             return batch.schema()[IndexOf(batch, name)].ShapeIn(batch.shape());
           })
      .def("is_on_gpu", IsOnGpu)
      .def("only",
           [](const Batch& batch, const std::string& name) {
             return batch.Select([&](const Column& column) { return column.name == name; });
           })
      .def("numpy", ToNumpy)
      .def("lend", Lend, nb::arg("name"), nb::arg("stream").none())
      .def("to",
           [](const Batch& batch, const std::string& name, bool non_blocking) {
             return Released([&]() -> StatusOr<Batch> {
               FOREBAY_ASSIGN(const Device device, Device::Parse(name));
               return batch.To(device, non_blocking);
             });
           })
      .def("use_on",
           [](const Batch& batch, ForeignStream stream, const std::optional<std::string>& gpu) {
             Released([&]() -> Status {
               if (!gpu) return batch.UseOn(stream);
               FOREBAY_ASSIGN(const Device device, Device::Parse(*gpu));
               return batch.UseOn(stream, device);
             });
           })
      .def("wait", AwaitCopies)
      .def("pin_memory",
           [](const Batch& batch) { return Released([&] { return batch.PinMemory(); }); });

  module.def("is_per_slice",
             [](const std::string& name, const Shape& shape, const Shape& batch_shape) {
               return column::IsPerSlice(name, shape, batch_shape);
             });
  module.def("has_fixed_type",
             [](const std::string& name) { return column::Fixed(name) != nullptr; });
}

}  // namespace forebay::python
