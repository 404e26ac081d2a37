#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/util/printable.h"
#include "core/util/status.h"

namespace forebay {

// Printable, shortened if long, and in double quotes.
std::string Quote(std::string_view text);

// Each quoted, with commas between; "none" if there are none.
std::string QuoteAll(const std::vector<std::string>& texts);

// Cuts the middle out of a text longer than `limit` bytes, since a traceback ends with its cause.
std::string Abridge(std::string_view text, size_t limit);

// Such as "1.5 GiB".
std::string FormatBytes(double bytes);

// A name is 1 to 200 bytes of UTF-8 without control characters. `kind` is for the error.
Status CheckName(std::string_view kind, std::string_view name);

}  // namespace forebay
