#include "server/runtime/scheduler.h"

namespace forebay::server {

void Scheduler::RunDue() {
  while (NextDeadline() <= now_) {
    Task& task = *due_.begin()->second;
    task.Unschedule();
    task.run_();
  }
}

void Scheduler::MergeInto(Scheduler& other) {
  merged_into_ = &other;
  other.SetTime(now_);
  for (const auto& [time, task] : due_) task->entry_ = other.due_.emplace(time, task);
  due_.clear();
}

Signal::~Signal() {
  for (Task* listener : listeners_) std::erase(listener->signals_, this);
}

void Signal::Notify() {
  for (Task* listener : listeners_) listener->RunSoon();
}

Task::~Task() {
  Unschedule();
  for (Signal* signal : signals_) std::erase(signal->listeners_, this);
}

void Task::RunBy(Time time) {
  if (time == kNever || (entry_ && (*entry_)->first <= time)) return;
  Unschedule();
  entry_ = scheduler_.Root().due_.emplace(time, this);
}

void Task::Listen(Signal& signal) {
  signal.listeners_.push_back(this);
  signals_.push_back(&signal);
}

void Task::Unschedule() {
  if (entry_) scheduler_.Root().due_.erase(*entry_);
  entry_.reset();
}

}  // namespace forebay::server
