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
  // `retry` runs in the domain when a loan that had to wait may be had.
  Borrower(MemoryBudget& budget, Domain& domain, std::function<void()> retry)
      : budget_(budget), retry_(std::make_shared<std::function<void()>>(std::move(retry))) {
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
    waiting_ = loan.ok() && *loan == nullptr;
    return loan;
  }

  bool waiting() const { return waiting_; }
  void StopWaiting() {
    if (std::exchange(waiting_, false)) budget_.Leave(waiter_);
  }

  static Status Timeout() {
    return absl::DeadlineExceededError(
        "timed out waiting for memory that other calls are using (memory_limit)");
  }

 private:
  MemoryBudget& budget_;
  const std::shared_ptr<std::function<void()>> retry_;
  MemoryBudget::Waiter waiter_;
  bool waiting_ = false;
};

}  // namespace forebay::server
