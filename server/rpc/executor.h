#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/util/mutex.h"
#include "server/rpc/duration_histogram.h"
#include "server/rpc/server_call.h"
#include "server/scheduler.h"

namespace forebay::server {

// Owns the daemon's lock and the calls in progress, and runs handlers and the scheduler's tasks one
// at a time, so the logic behind them needs no locks of its own. It has no thread and knows nothing
// of gRPC: a transport's threads bring it events, and come back when a task is due.
//
// Lock order: this lock first, then any other. Thread-safe.
class Executor {
 public:
  // Told of each call as it ends, under the lock. `duration` is empty for a stream.
  using Observer = std::function<void(const std::string& method, StatusCode code,
                                      std::optional<Duration> duration)>;
  // Reads and writes that one thread has yet to start.
  using Backlog = std::deque<ServerCall::Operation>;

  // The scheduler must outlive the executor.
  Executor(Scheduler& scheduler, int64_t max_calls, Observer observer)
      : max_calls_(max_calls), observer_(std::move(observer)), scheduler_(scheduler) {}

  // Applies one event under the lock, with all that follows from it. Then it unlocks, and starts
  // the reads and writes that result. If there are many, as when weights go to hundreds of workers,
  // it leaves most in `backlog`, so that other events need not wait. Returns when the next task is
  // due.
  Time Step(absl::FunctionRef<void()> apply, Backlog* backlog = nullptr)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Runs `read` under the lock. It must change nothing.
  void Inspect(absl::FunctionRef<void()> read) ABSL_LOCKS_EXCLUDED(mutex_);
  // Blocks until every call has had its last event.
  void AwaitIdle() ABSL_LOCKS_EXCLUDED(mutex_);

  // Also guards the transport's own state that steps use.
  Mutex& mutex() const ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

  // The rest are called within a step.

  // Keeps a call alive from before its first event until after its last.
  void Add(const std::shared_ptr<ServerCall>& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // For a call that has arrived. It is refused unread if `allowed` is an error, or past max_calls.
  void Begin(ServerCall& call, Status allowed,
             absl::FunctionRef<std::unique_ptr<Handler>()> make_handler)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The same for a health check, which is neither limited nor observed: a full daemon is healthy.
  void BeginUncounted(ServerCall& call, std::unique_ptr<Handler> handler)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // For a call that will never arrive.
  void Remove(ServerCall& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishAll(const Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Time NextDeadline() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return scheduler_.NextDeadline();
  }
  // The number of calls, and the lock's times.
  void Describe(v1::ServerStatus& status) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

 private:
  struct Entry {
    std::shared_ptr<ServerCall> call;
    // Whether the observer is told of the call's end, and whether it counts towards max_calls.
    bool observed = false;
    bool admitted = false;
  };

  // Sets the scheduler's time, runs `work` under the lock, and counts the wait and the hold.
  void Locked(absl::FunctionRef<void()> work) ABSL_LOCKS_EXCLUDED(mutex_);
  // Collects the call's next operations, and removes it if it is over.
  void Visit(ServerCall& call, std::vector<ServerCall::Operation>& operations)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t max_calls_;
  const Observer observer_;

  mutable Mutex mutex_;
  Scheduler& scheduler_ ABSL_GUARDED_BY(mutex_);
  std::map<ServerCall*, Entry> calls_ ABSL_GUARDED_BY(mutex_);
  // The calls that the step under way has changed.
  std::set<ServerCall*> touched_ ABSL_GUARDED_BY(mutex_);
  int64_t admitted_ ABSL_GUARDED_BY(mutex_) = 0;
  DurationHistogram lock_wait_ ABSL_GUARDED_BY(mutex_);
  DurationHistogram lock_hold_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay::server
