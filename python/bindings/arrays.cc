#include "python/bindings/arrays.h"

#include <array>

namespace forebay::python {
namespace {

struct ColumnMemory {
  nb::object batch;
  std::byte* data;
  int64_t bytes;
};

int ExportMemory(PyObject* self, Py_buffer* view, int flags) {
  const ColumnMemory& memory = *nb::inst_ptr<ColumnMemory>(self);
  return PyBuffer_FillInfo(view, self, memory.data, memory.bytes, /*readonly=*/0, flags);
}

// What these two look up is kept for good. A static's own guard could deadlock with the GIL.

nb::handle NumpyType(DType dtype) {
  static std::array<nb::handle, static_cast<size_t>(DType::kFloat64) + 1> known;
  nb::handle& type = known.at(static_cast<size_t>(dtype));
  if (!type)
    type = nb::module_::import_("forebay._arrays").attr("dtype_named")(NameOf(dtype)).release();
  return type;
}

nb::handle ArrayClass() {
  static nb::handle known;
  if (!known) known = nb::getattr(nb::module_::import_("numpy"), "ndarray").release();
  return known;
}

}  // namespace

nb::object NumpyView(nb::handle batch, size_t index) {
  const Batch& columns = nb::cast<const Batch&>(batch);
  const Column& column = columns.schema()[index];
  return ArrayClass()(column.ShapeIn(columns.shape()), NumpyType(column.dtype),
                      ColumnMemory{nb::borrow(batch), columns.data(index), columns.bytes(index)});
}

std::pair<Buffer, int64_t> BorrowBytes(nb::handle array) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(array.ptr(), view.get(), PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::shared_ptr<Py_buffer> held(view.release(), [](Py_buffer* released) {
    const nb::gil_scoped_acquire gil;
    PyBuffer_Release(released);
    delete released;
  });
  return {Buffer(held, static_cast<std::byte*>(held->buf)), held->len};
}

void BindArrays(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(ExportMemory)}, {0, nullptr}}};
  const nb::class_<ColumnMemory> bound(module, "ColumnMemory", nb::type_slots(kSlots.data()));
}

}  // namespace forebay::python
