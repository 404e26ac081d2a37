#pragma once

#include <string>
#include <string_view>

// Free of fmt's headers, which clash in log.cc with the copy that some builds of spdlog carry.
namespace forebay {

// Escapes control characters and invalid UTF-8, so that the text is harmless in a log, a terminal
// or a protobuf string. Each line break becomes `line_break`.
std::string Printable(std::string_view text, std::string_view line_break = "\\n");

// For Printable: keeps a traceback's lines, but indented, so that none can pass for a log's own.
inline constexpr std::string_view kIndentedLine = "\n  ";

}  // namespace forebay
