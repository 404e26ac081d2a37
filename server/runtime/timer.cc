#include "server/runtime/timer.h"

#include <utility>

namespace forebay::server {

void Timer::Set(const void* owner, Time time, std::function<void()> callback) {
  MutexLock lock(mutex_);
  Erase(owner);
  const auto alarm = alarms_.emplace(time, Alarm{owner, std::move(callback)});
  by_owner_[owner] = alarm;
  if (alarm == alarms_.begin()) mutex_.Notify();
}

void Timer::Cancel(const void* owner) {
  MutexLock lock(mutex_);
  Erase(owner);
}

void Timer::Erase(const void* owner) {
  if (const auto found = by_owner_.extract(owner)) alarms_.erase(found.mapped());
}

void Timer::Stop() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    mutex_.Notify();
  }
  if (thread_.joinable()) thread_.join();
}

std::function<void()> Timer::Next() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    const Time due = alarms_.empty() ? kNever : alarms_.begin()->first;
    if (due > Clock::now()) {
      mutex_.Wait(due);
      continue;
    }
    Alarm alarm = std::move(alarms_.begin()->second);
    Erase(alarm.owner);
    return std::move(alarm.callback);
  }
  return nullptr;
}

void Timer::Serve() {
  while (const std::function<void()> callback = Next()) callback();
}

}  // namespace forebay::server
