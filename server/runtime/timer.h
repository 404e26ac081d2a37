#pragma once

#include <functional>
#include <map>
#include <thread>
#include <unordered_map>

#include "core/util/mutex.h"

namespace forebay::server {

// One thread that runs callbacks at their times. A callback must be brief: it hands any work to the
// ThreadPool. Thread-safe; its lock is a leaf.
class Timer {
 public:
  Timer() : thread_([this] { Serve(); }) {}
  ~Timer() { Stop(); }

  // Each owner has at most one callback, so this replaces an earlier one.
  void Set(const void* owner, Time time, std::function<void()> callback);
  // The callback may be running still.
  void Cancel(const void* owner);
  // Waits for the callback that is running, and runs no more.
  void Stop();

 private:
  struct Alarm {
    const void* owner;
    std::function<void()> callback;
  };
  using Alarms = std::multimap<Time, Alarm>;

  void Erase(const void* owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Blocks until one is due. Null once stopped.
  std::function<void()> Next();
  void Serve();

  Mutex mutex_;
  Alarms alarms_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<const void*, Alarms::iterator> by_owner_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace forebay::server
