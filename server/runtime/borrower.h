#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "server/runtime/domain.h"
#include "server/runtime/memory_budget.h"

namespace forebay::server {

// Borrows memory for one call, which waits for it without blocking. It belongs to a domain.
class Borrower {
 public:
  // `retry` runs in the domain when a loan that had to wait may be had, and when it becomes stuck.
  Borrower(MemoryBudget& budget, Domain& domain, std::function<void()> retry)
      : budget_(budget),
        retry_(std::make_shared<std::function<void()>>(std::move(retry))),
        clock_(domain.scheduler()),
        on_stuck_(domain.scheduler(), [this] { OnStuck(); }) {
    waiter_.wake = [this, &domain] {
      domain.Wake([weak = std::weak_ptr(retry_)] {
        if (const auto retry = weak.lock()) (*retry)();
      });
    };
  }
  ~Borrower() { StopWaiting(); }
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;

  // As MemoryBudget::Borrow. After `retry`, the call must borrow again or stop waiting.
  StatusOr<MemoryBudget::LoanPtr> Borrow(std::string_view what, double bytes,
                                         bool holds_memory = false) {
    StatusOr<MemoryBudget::LoanPtr> loan = budget_.Borrow(what, bytes, waiter_, holds_memory);
    const bool waited = std::exchange(waiting_, loan.ok() && *loan == nullptr);
    // The time runs on through StopWaiting, or a table that admits only now and then would renew
    // it.
    stuck_at_ = waiting_ ? std::min(stuck_at_, clock_.now() + std::chrono::seconds(1)) : kNever;
    if (waiting_ && !waited) on_stuck_.RunBy(stuck_at_);
    return loan;
  }

  bool waiting() const { return waiting_; }
  // It has waited for long, as behind a client that does not read its answer. Such a call should no
  // longer hold up those that need less memory.
  bool stuck() const { return waiting_ && clock_.now() >= stuck_at_; }
  void StopWaiting() {
    if (std::exchange(waiting_, false)) budget_.Leave(waiter_);
  }

  static Status Timeout() {
    return absl::DeadlineExceededError(
        "timed out waiting for memory that other calls are using (memory_limit)");
  }

 private:
  void OnStuck() {
    if (waiting_) stuck() ? (*retry_)() : on_stuck_.RunBy(stuck_at_);
  }

  MemoryBudget& budget_;
  const std::shared_ptr<std::function<void()>> retry_;
  MemoryBudget::Waiter waiter_;
  bool waiting_ = false;
  const Scheduler& clock_;
  Time stuck_at_ = kNever;
  Task on_stuck_;
};

}  // namespace forebay::server
