#pragma once

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

namespace forebay::server {

// Each checks options from any source and returns them with the defaults filled in.
StatusOr<v1::TableOptions> Resolve(v1::TableOptions options);
StatusOr<v1::CollectorOptions> Resolve(v1::CollectorOptions options);
// Its tables and collectors are resolved when they are created.
StatusOr<v1::ServerOptions> Resolve(v1::ServerOptions options);

}  // namespace forebay::server
