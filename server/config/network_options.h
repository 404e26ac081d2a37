#pragma once

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

namespace forebay::server {

// The part of Resolve for addresses, access and the transport's limits. It reads no file.
Status ResolveNetwork(v1::ServerOptions& options);

}  // namespace forebay::server
