#include "server/runtime/threaded_runtime.h"

#include <iterator>
#include <utility>

namespace forebay::server {

// Whoever sets `taken_` is in the domain until it is cleared. A thread that finds jobs queued as it
// leaves passes the domain to the pool without clearing it, so it is free for its own deferred
// work, and no job waits for that.
class ThreadedRuntime::ThreadedDomain final : public Domain {
 public:
  explicit ThreadedDomain(ThreadedRuntime& runtime) : runtime_(runtime) {
    scheduler_.SetTime(Clock::now());
  }
  ~ThreadedDomain() override { runtime_.timer_.Cancel(this); }

  void Post(Job job) override {
    if (const Ptr taken = Enqueue(std::move(job))) taken->RunQueued();
  }

  void Wake(Job job) override {
    if (const Ptr taken = Enqueue(std::move(job))) taken->RunQueuedOnPool();
  }

  bool Enter(Time deadline) override {
    const Time asked = Clock::now();
    Ptr successor;
    {
      MutexLock lock(mutex_);
      ++entering_;
      while (taken_ && successor_ == nullptr && mutex_.Wait(deadline)) {
      }
      --entering_;
      successor = successor_;
      if (successor == nullptr && std::exchange(taken_, true)) return false;
    }
    if (successor != nullptr) return successor->Enter(deadline);
    entered_at_ = Clock::now();
    scheduler_.SetTime(entered_at_);
    runtime_.lock_wait_.Add(entered_at_ - asked);
    return true;
  }

  // The thread may be in other domains, so all that follows from its work goes to the pool.
  void Leave() override { Owner().LeaveOwn(); }

  Scheduler& scheduler() override { return scheduler_; }
  void AfterJob(Job job) override { Owner().after_job_.push_back(std::move(job)); }

  void Defer(Job work, Length length) override {
    if (length == Length::kLong) return runtime_.pool_.Run(std::move(work));
    Owner().deferred_.push_back(std::move(work));
  }

  void Absorb(Domain& domain) override {
    auto& other = static_cast<ThreadedDomain&>(domain);
    other.scheduler_.MergeInto(scheduler_);
    MoveAll(other.after_job_, after_job_);
    MoveAll(other.deferred_, deferred_);
    other.merged_into_ = this;
    ++absorbed_entries_;
    MutexLock other_lock(other.mutex_);
    MutexLock lock(mutex_);
    MoveAll(other.queue_, queue_);
    other.successor_ = Self();
    other.mutex_.Notify();
  }

  Domain& Root() override { return Owner(); }

 private:
  using Ptr = std::shared_ptr<ThreadedDomain>;

  struct Queued {
    Job job;
    Time since;
  };

  template <typename T>
  static void MoveAll(std::vector<T>& from, std::vector<T>& to) {
    std::move(from.begin(), from.end(), std::back_inserter(to));
    from.clear();
  }

  Ptr Self() { return std::static_pointer_cast<ThreadedDomain>(shared_from_this()); }
  ThreadedDomain& Owner() { return merged_into_ != nullptr ? merged_into_->Owner() : *this; }

  // Returns the domain if the caller has taken it, and must have its queue run.
  Ptr Enqueue(Job job) {
    Ptr successor;
    {
      MutexLock lock(mutex_);
      successor = successor_;
      if (successor == nullptr) {
        queue_.push_back({std::move(job), Clock::now()});
        return entering_ > 0 || std::exchange(taken_, true) ? nullptr : Self();
      }
    }
    return successor->Enqueue(std::move(job));
  }

  void RunQueuedOnPool() {
    runtime_.pool_.Run([self = Self()] { self->RunQueued(); });
  }

  void RunQueued() {
    {
      MutexLock lock(mutex_);
      running_.swap(queue_);
    }
    Time now = Clock::now();
    for (Queued& queued : running_) {
      const Time start = now;
      scheduler_.SetTime(start);
      std::exchange(queued.job, nullptr)();
      // A handler's end can wake tasks, and a task can end a call.
      do {
        while (!after_job_.empty()) {
          for (const Job& job : std::exchange(after_job_, {})) job();
        }
        scheduler_.RunDue();
      } while (!after_job_.empty());
      now = Clock::now();
      runtime_.lock_wait_.Add(start - queued.since);
      runtime_.lock_hold_.Add(now - start);
    }
    running_.clear();
    SetAlarm();
    std::vector<Job> deferred = std::exchange(deferred_, {});
    Release(/*entering_first=*/true);
    // As when weights go to hundreds of workers: the next event need not wait for them all.
    constexpr size_t kMostOnThisThread = 16;
    if (deferred.size() > kMostOnThisThread) return RunOnPool(std::move(deferred));
    for (Job& work : deferred) std::exchange(work, nullptr)();
  }

  void LeaveOwn() {
    if (absorbed_entries_ > 0) {
      --absorbed_entries_;
      return;
    }
    const Time now = Clock::now();
    runtime_.lock_hold_.Add(now - entered_at_);
    if (!deferred_.empty()) RunOnPool(std::exchange(deferred_, {}));
    if (!after_job_.empty() || scheduler_.NextDeadline() <= now) {
      Enqueue([] {});
    } else {
      SetAlarm();
    }
    Release(/*entering_first=*/false);
  }

  // Jobs and the threads in Enter take turns, so that neither can starve the other.
  void Release(bool entering_first) {
    {
      MutexLock lock(mutex_);
      if (queue_.empty() || (entering_first && entering_ > 0)) {
        taken_ = false;
        if (entering_ > 0) mutex_.Notify();
        return;
      }
    }
    RunQueuedOnPool();
  }

  void RunOnPool(std::vector<Job> deferred) {
    runtime_.pool_.Run([deferred = std::move(deferred)]() mutable {
      for (Job& work : deferred) std::exchange(work, nullptr)();
    });
  }

  // An alarm that comes too early does no harm, so one is set only to bring it forward.
  void SetAlarm() {
    const Time due = scheduler_.NextDeadline();
    if (due >= alarm_) return;
    alarm_ = due;
    runtime_.timer_.Set(this, due, [weak = std::weak_ptr(Self())] {
      if (const Ptr self = weak.lock()) self->Wake([self] { self->Owner().alarm_ = kNever; });
    });
  }

  ThreadedRuntime& runtime_;

  Mutex mutex_;
  bool taken_ ABSL_GUARDED_BY(mutex_) = false;
  // Threads that wait in Enter.
  int entering_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Queued> queue_ ABSL_GUARDED_BY(mutex_);
  // The domain that has absorbed this one.
  Ptr successor_ ABSL_GUARDED_BY(mutex_);

  // The rest belong to the thread that is in the domain.

  // As successor_.
  ThreadedDomain* merged_into_ = nullptr;
  // How many calls of Leave are still to come for domains that this one has just absorbed.
  int absorbed_entries_ = 0;
  Scheduler scheduler_;
  std::vector<Queued> running_;
  std::vector<Job> after_job_;
  std::vector<Job> deferred_;
  Time alarm_ = kNever;
  Time entered_at_;
};

DomainPtr ThreadedRuntime::MakeDomain() { return std::make_shared<ThreadedDomain>(*this); }

void ThreadedRuntime::Stop() {
  timer_.Stop();
  pool_.AwaitIdle();
}

void ThreadedRuntime::Describe(v1::ServerStatus& status) const {
  lock_wait_.Describe(*status.mutable_lock_wait());
  lock_hold_.Describe(*status.mutable_lock_hold());
}

}  // namespace forebay::server
