#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Looks at a config file's lines as they were typed, which toml++ does not keep. They count from 1.
namespace forebay::server {

struct TypedSetting {
  std::string key;
  std::string value;
};

// The two sides of a line's "=", without spaces or a comment. Both are empty if it has none.
TypedSetting SettingOnLine(std::string_view text, size_t line_number);

// The cause and the fix of a common slip on a line that is not TOML, such as `memory_limit = 2
// GiB`. toml++ names only the character at which it stopped.
std::optional<std::string> ExplainSyntaxError(std::string_view text, size_t line_number);

}  // namespace forebay::server
