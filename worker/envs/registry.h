#pragma once

#include <string>

#include "worker/env.h"

namespace forebay {

// `name` is "CartPole-v1" or "Pendulum-v1", with or without "native:", or "plugin:PATH". `config`
// goes to a plugin as it is.
StatusOr<EnvFactory> FindEnv(const std::string& name, const std::string& config = "");

}  // namespace forebay
