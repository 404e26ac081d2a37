#pragma once

#include <span>

#include "core/batch.h"
#include "python/bindings/bindings.h"

// NumPy arrays by way of the buffer protocol, which takes a fifth of the time that DLPack does and
// does not mind bfloat16. All of these need the GIL.
namespace forebay::python {

// A writable view of a host column, which keeps the batch alive. `batch` wraps a Batch.
nb::object NumpyView(nb::handle batch, size_t index);

// The bytes of a C-contiguous array, which stays alive and in place for as long as they are held.
std::pair<Buffer, int64_t> BorrowBytes(nb::handle array);

void BindArrays(nb::module_& module);

}  // namespace forebay::python
