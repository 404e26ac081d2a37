#pragma once

#include <string>

#include "core/util/status.h"

namespace forebay::server {

// Takes HOST:PORT or unix:PATH for a moment, to say early and clearly why it cannot be had.
Status CheckPortFree(const std::string& address);

}  // namespace forebay::server
