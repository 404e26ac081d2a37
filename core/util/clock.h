#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace forebay {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time kNever = Time::max();

// Clamped to about thirty years, so that adding it to a time cannot overflow. NaN gives zero.
inline Duration FromSeconds(double seconds) {
  const std::chrono::duration<double> clamped(seconds > 0 ? std::min(seconds, 1e9) : 0);
  return std::chrono::round<Duration>(clamped);
}

inline double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Time DeadlineAfter(Time now, std::optional<double> seconds) {
  return seconds ? now + FromSeconds(*seconds) : kNever;
}

}  // namespace forebay
