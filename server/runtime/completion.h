#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/util/mutex.h"
#include "core/util/status.h"

namespace forebay::server {

// The outcome of work that another thread finishes. Thread-safe; its lock is a leaf.
class Completion {
 public:
  // Sets the outcome, once, and runs the callbacks on this thread.
  void Complete(const Status& status) {
    std::vector<std::function<void()>> callbacks;
    {
      MutexLock lock(mutex_);
      outcome_ = status;
      callbacks.swap(callbacks_);
      mutex_.Notify();
    }
    for (const auto& callback : callbacks) callback();
  }

  // Empty until the work is complete.
  std::optional<Status> outcome() const {
    MutexLock lock(mutex_);
    return outcome_;
  }

  // Has Complete run `callback`, which must not block. Does nothing once the work is complete, so
  // look at outcome() afterwards.
  void OnComplete(std::function<void()> callback) {
    MutexLock lock(mutex_);
    if (!outcome_) callbacks_.push_back(std::move(callback));
  }

  // Not for a thread that is in the domain which began the work: it may start only on leaving.
  Status Wait() const {
    MutexLock lock(mutex_);
    while (!outcome_) mutex_.Wait();
    return *outcome_;
  }

 private:
  mutable Mutex mutex_;
  std::optional<Status> outcome_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::function<void()>> callbacks_ ABSL_GUARDED_BY(mutex_);
};

// Null stands for work that has already succeeded.
using CompletionPtr = std::shared_ptr<Completion>;

}  // namespace forebay::server
