#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/util/status.h"
#include "core/util/text.h"

// Checks of one option's value, in the same words everywhere.
namespace forebay::server {

// Far above real use, and low enough that no product of counts overflows.
inline constexpr double kMaxCount = 1e12;

template <typename Number>
Status InRange(const char* key, Number value, double low, double high = kMaxCount) {
  const auto number = static_cast<double>(value);
  if (number >= low && number <= high) return OkStatus();
  if (number > high) return Invalid("{} is {}; it must be at most {}", key, value, high);
  return Invalid("{} is {}; it must be at least {}", key, value, low);
}

inline Status Positive(const char* key, double value, double high = kMaxCount) {
  if (value > 0) return InRange(key, value, 0, high);
  return Invalid("{} is {}; it must be above 0", key, value);
}

inline Status OneOf(const char* key, const std::string& value,
                    const std::vector<std::string>& allowed) {
  if (std::find(allowed.begin(), allowed.end(), value) != allowed.end()) return OkStatus();
  return Invalid("{} is {}; it must be one of {}", key, Quote(value), QuoteAll(allowed));
}

}  // namespace forebay::server
