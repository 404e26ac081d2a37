#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "core/util/mutex.h"

namespace forebay::server {

// Runs tasks that may be long, or block. It starts another thread whenever none is idle, so no task
// waits behind another. Thread-safe; its lock is a leaf.
class ThreadPool {
 public:
  ThreadPool();
  // Runs the tasks that are left.
  ~ThreadPool();

  void Run(std::function<void()> task);
  // Blocks until no task is queued or running.
  void AwaitIdle();

 private:
  void AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve();

  Mutex mutex_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  // Threads in AwaitIdle, which share the condition variable with the idle ones.
  int awaiting_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace forebay::server
