#pragma once

#include <functional>
#include <optional>

#include "core/util/clock.h"
#include "core/util/status.h"

namespace forebay {

// How long a call may wait. The default is for ever.
struct Wait {
  // In seconds. When it runs out the call fails with kDeadlineExceeded, and nothing is lost.
  std::optional<double> timeout;
  // Asked about ten times a second, on the calling thread. True ends the call with kCancelled.
  std::function<bool()> interrupted;

  // The daemon enforces timeouts, and is given up on only if it is silent for this much longer.
  Wait PlusAnswerTime() const {
    constexpr double kSeconds = 2;
    return {timeout ? std::optional(std::max(*timeout, 0.0) + kSeconds) : std::nullopt,
            interrupted};
  }

  // What is left of a wait whose timeout runs out at `deadline`.
  Wait Within(Time deadline) const {
    return {
        timeout ? std::optional(std::max(0.0, ToSeconds(deadline - Clock::now()))) : std::nullopt,
        interrupted};
  }

  // When a blocked call with this deadline must next wake up.
  Time NextCheck(Time deadline) const {
    return interrupted ? std::min(deadline, Clock::now() + std::chrono::milliseconds(100))
                       : deadline;
  }

  // Calls `await`, which blocks no later than the time it is given, until it returns true.
  Status Until(std::string_view what, const std::function<bool(Time)>& await) const {
    const Time deadline = DeadlineAfter(Clock::now(), timeout);
    while (!await(NextCheck(deadline))) {
      if (interrupted && interrupted()) return absl::CancelledError("interrupted");
      if (Clock::now() >= deadline) {
        return Error(StatusCode::kDeadlineExceeded, "timed out waiting for {}", what);
      }
    }
    return OkStatus();
  }
};

}  // namespace forebay
