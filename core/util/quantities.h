#pragma once

#include <cstdint>
#include <string_view>

#include "core/util/status.h"

// Numbers, sizes and durations as people type them. An error says what to write instead, and
// leaves it to the caller to name the option and its value.
namespace forebay {

// Such as "1_000", "0.5" or "1e6". Number is int32_t, int64_t, uint64_t or double.
template <typename Number>
StatusOr<Number> ParseNumber(std::string_view text);

// As in "1.000", which is a thousand in much of the world. ParseNumber refuses it as a whole
// number.
bool PointMayMarkThousands(std::string_view numeral);

// Such as "2 GiB" or "1.5GB", to the nearest byte, or a plain number of bytes.
StatusOr<int64_t> ParseBytes(std::string_view text);

// Such as "20ms", "5 min" or "1h30m", or a plain number of seconds.
StatusOr<double> ParseSeconds(std::string_view text);

}  // namespace forebay
