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

class Scheduler {
 public:
  Time now() const { return now_; }

  // Moves the clock forward, without running anything.
  void SetTime(Time now) { now_ = std::max(now_, now); }
  // Runs every task that is due, those that they schedule included.
  void RunDue();
  Time NextDeadline() const { return due_.empty() ? kNever : due_.begin()->first; }

 private:
  friend class Task;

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
