#pragma once

#include <string>

#include "core/status.h"

namespace forebay::server {

// Binds HOST:PORT for a moment. gRPC and the metrics server only say that they failed; this says
// why.
Status CheckPortFree(const std::string& address);

}  // namespace forebay::server
