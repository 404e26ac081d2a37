#pragma once

#include "server/runtime/scheduler.h"

namespace forebay::server {

// How many callers are waiting, and for how long in all there has been at least one.
class WaitCounter {
 public:
  // Counts as one waiter while it lives.
  class Waiter {
   public:
    explicit Waiter(WaitCounter& counter) : counter_(counter) {
      if (counter_.waiting_++ == 0) counter_.since_ = counter_.clock_.now();
    }
    ~Waiter() {
      if (--counter_.waiting_ == 0) counter_.past_ += counter_.clock_.now() - counter_.since_;
    }
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;

   private:
    WaitCounter& counter_;
  };

  explicit WaitCounter(const Scheduler& clock) : clock_(clock) {}

  int waiting() const { return waiting_; }
  double seconds() const {
    return ToSeconds(waiting_ > 0 ? past_ + (clock_.now() - since_) : past_);
  }

 private:
  const Scheduler& clock_;
  int waiting_ = 0;
  Time since_;
  Duration past_{};
};

}  // namespace forebay::server
