#pragma once

#include <string_view>

namespace forebay {

// Timestamped lines on standard error. Thread-safe. Control characters are escaped.
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);

}  // namespace forebay
