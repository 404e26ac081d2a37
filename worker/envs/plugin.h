#pragma once

#include <string>

#include "worker/env.h"

namespace forebay {

// Loads a library written against forebay_env.h. It stays loaded until the process ends.
StatusOr<EnvFactory> LoadEnvPlugin(const std::string& path, const std::string& config);

}  // namespace forebay
