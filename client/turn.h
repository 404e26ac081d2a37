#pragma once

#include "absl/cleanup/cleanup.h"
#include "core/net/wait.h"
#include "core/util/mutex.h"

namespace forebay {

// A lock for calls that block, which a caller can give up waiting for.
class Turn {
 public:
  // Runs `call` alone, and gives it what is left of the wait.
  template <typename Call>
  auto Take(Wait wait, Call call) -> decltype(call(wait)) {
    const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
    FOREBAY_TRY(wait.Until("another thread's call on the same handle", [this](Time until) {
      MutexLock lock(mutex_);
      while (taken_ && mutex_.Wait(until)) {
      }
      return !std::exchange(taken_, true);
    }));
    if (wait.timeout > 0) wait.timeout = std::max(0.0, ToSeconds(deadline - Clock::now()));
    // The call may run a user's function, which may throw.
    const absl::Cleanup give_back = [this] {
      MutexLock lock(mutex_);
      taken_ = false;
      mutex_.Notify();
    };
    return call(wait);
  }

 private:
  Mutex mutex_;
  bool taken_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace forebay
