#include "server/runtime/io_threads.h"

#include <utility>

namespace forebay::server {
namespace {

constexpr Duration kLongestWithoutThread = std::chrono::milliseconds(1);
constexpr int kMaxAddedThreads = 64;

}  // namespace

class IoThreads::State : public std::enable_shared_from_this<State> {
 public:
  State(ThreadedRuntime& runtime, int wanted, Source source)
      : runtime_(runtime), wanted_(wanted), source_(std::move(source)) {}

  void Start() {
    MutexLock lock(mutex_);
    while (threads_ < wanted_) AddThread();
  }

  void AwaitEnd() {
    MutexLock lock(mutex_);
    while (threads_ > 0) mutex_.Wait();
  }

 private:
  void AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++threads_;
    ++waiting_;
    runtime_.pool().Run([self = shared_from_this()] { self->Serve(); });
  }

  void Serve() {
    do {
      std::function<void()> handle = source_();
      OnWaitEnded(handle != nullptr);
      if (handle == nullptr) break;
      handle();
    } while (WaitAgain());
    MutexLock lock(mutex_);
    if (--threads_ == 0) mutex_.Notify();
  }

  void OnWaitEnded(bool has_event) {
    MutexLock lock(mutex_);
    if (!has_event) ended_ = true;
    if (--waiting_ > 0 || ended_) return;
    all_busy_since_ = Clock::now();
    if (!std::exchange(watching_, true)) WatchAt(all_busy_since_ + kLongestWithoutThread);
  }

  bool WaitAgain() {
    MutexLock lock(mutex_);
    if (waiting_ >= wanted_) return false;
    ++waiting_;
    return true;
  }

  void WatchAt(Time time) {
    runtime_.timer().Set(this, time, [self = shared_from_this()] { self->Watch(); });
  }

  void Watch() {
    MutexLock lock(mutex_);
    const Time now = Clock::now();
    const Time due = all_busy_since_ + kLongestWithoutThread;
    // Watching goes on while events come, which spares each of them the setting of a timer.
    watching_ = !ended_ && (waiting_ == 0 || now < due);
    if (!watching_) return;
    if (now >= due && threads_ < wanted_ + kMaxAddedThreads) AddThread();
    WatchAt(now + kLongestWithoutThread);
  }

  ThreadedRuntime& runtime_;
  const int wanted_;
  const Source source_;

  Mutex mutex_;
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
  // Those of them that wait for an event.
  int waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  Time all_busy_since_ ABSL_GUARDED_BY(mutex_);
  bool watching_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

IoThreads::IoThreads(ThreadedRuntime& runtime, int threads, Source source)
    : state_(std::make_shared<State>(runtime, threads, std::move(source))) {
  state_->Start();
}

IoThreads::~IoThreads() { state_->AwaitEnd(); }

}  // namespace forebay::server
