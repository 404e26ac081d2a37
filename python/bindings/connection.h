#pragma once

#include "core/net/connection.h"
#include "python/bindings/bindings.h"

// Between ConnectionOptions and the package's Connection, which has checked its types. Both need
// the GIL.
namespace forebay::python {

ConnectionOptions ConnectionOf(nb::handle connection);
// As keyword arguments for a Connection.
nb::dict FieldsOf(const ConnectionOptions& options);

}  // namespace forebay::python
