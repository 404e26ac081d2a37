#pragma once

#include <google/protobuf/message.h>

#include "core/util/status.h"
#include "python/bindings/bindings.h"

// Between protobuf messages and dicts keyed by their fields' names. Both need the GIL.
namespace forebay::python {

// For the messages of options.proto. A value of None leaves its field unset.
Status FillOptions(nb::handle options, google::protobuf::Message& message);

// A field that is optional and unset is None.
nb::dict ToDict(const google::protobuf::Message& message);

}  // namespace forebay::python
