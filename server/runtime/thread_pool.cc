#include "server/runtime/thread_pool.h"

#include <system_error>
#include <utility>

namespace forebay::server {
namespace {

constexpr size_t kMaxPoolThreads = 256;
// Enough for a daemon to go on working if the system gives it no more.
constexpr size_t kFirstPoolThreads = 4;

}  // namespace

ThreadPool::ThreadPool() {
  MutexLock lock(mutex_);
  while (threads_.size() < kFirstPoolThreads) AddThread();
}

ThreadPool::~ThreadPool() {
  AwaitIdle();
  std::vector<std::thread> threads;
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    threads.swap(threads_);
    mutex_.Notify();
  }
  for (std::thread& thread : threads) thread.join();
}

void ThreadPool::AddThread() {
  threads_.emplace_back([this] { Serve(); });
}

void ThreadPool::Run(std::function<void()> task) {
  MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (running_ + tasks_.size() <= threads_.size() || threads_.size() == kMaxPoolThreads) {
    return awaiting_ > 0 ? mutex_.Notify() : mutex_.NotifyOne();
  }
  try {
    AddThread();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // Under a limit on threads or address space, the task waits for a thread that there is.
  }
}

void ThreadPool::AwaitIdle() {
  MutexLock lock(mutex_);
  ++awaiting_;
  while (running_ > 0 || !tasks_.empty()) mutex_.Wait();
  --awaiting_;
}

void ThreadPool::Serve() {
  for (bool has_run = false;; has_run = true) {
    std::function<void()> task;
    {
      MutexLock lock(mutex_);
      if (has_run && --running_ == 0 && awaiting_ > 0) mutex_.Notify();
      while (tasks_.empty() && !stopping_) mutex_.Wait();
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
      ++running_;
    }
    task();
  }
}

}  // namespace forebay::server
