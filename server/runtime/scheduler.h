#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "core/util/clock.h"

// Deferred calls and timers for the daemon's logic, which never reads a clock or blocks. One
// object never calls back into another directly: it notifies a Signal, and the other's Task runs
// once the stack has unwound. None of this is thread-safe.
namespace forebay::server {

class Task;

// The clock and the due tasks of one domain.
class Scheduler {
 public:
  Time now() const { return merged_into_ != nullptr ? merged_into_->now() : now_; }

  // Moves the clock forward, without running anything.
  void SetTime(Time now) { now_ = std::max(now_, now); }
  // Runs every task that is due, those that they schedule included.
  void RunDue();
  Time NextDeadline() const { return due_.empty() ? kNever : due_.begin()->first; }
  // From now on `other` keeps the time and runs this scheduler's tasks, and so must outlive them.
  void MergeInto(Scheduler& other);

 private:
  friend class Task;

  Scheduler& Root() { return merged_into_ != nullptr ? merged_into_->Root() : *this; }

  Scheduler* merged_into_ = nullptr;
  Time now_;
  std::multimap<Time, Task*> due_;
};

class Signal {
 public:
  Signal() = default;
  ~Signal();
  Signal(const Signal&) = delete;
  Signal& operator=(const Signal&) = delete;

  // Schedules every listener, in the order in which they began to listen. Calls that wait are
  // therefore first come, first served.
  void Notify();

 private:
  friend class Task;

  std::vector<Task*> listeners_;
};

// Destroying a task cancels it. Its function must not destroy it.
class Task {
 public:
  Task(Scheduler& scheduler, std::function<void()> run)
      : scheduler_(scheduler), run_(std::move(run)) {}
  ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  // The task runs once, at the earliest of the times asked for since it last ran.
  void RunBy(Time time);
  void RunSoon() { RunBy(scheduler_.now()); }
  void Listen(Signal& signal);

 private:
  friend class Scheduler;
  friend class Signal;

  void Unschedule();

  Scheduler& scheduler_;
  std::function<void()> run_;
  std::optional<std::multimap<Time, Task*>::iterator> entry_;
  std::vector<Signal*> signals_;
};

}  // namespace forebay::server
