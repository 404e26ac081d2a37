#pragma once

#include <functional>
#include <optional>

#include "core/clock.h"

namespace forebay {

// How long a call may wait. The default is for ever.
struct Wait {
  // In seconds. When it runs out the call fails with kDeadlineExceeded, and nothing is lost.
  std::optional<double> timeout;
  // Asked about ten times a second, on the calling thread. True ends the call with kCancelled.
  std::function<bool()> interrupted;

  // When a blocked call with this deadline must next wake up.
  Time NextCheck(Time deadline) const {
    return interrupted ? std::min(deadline, Clock::now() + std::chrono::milliseconds(100))
                       : deadline;
  }
};

}  // namespace forebay
