#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "client/write_call.h"
#include "client/write_history.h"
#include "core/util/mutex.h"

namespace forebay {

// Sends one handle's writes from a thread of its own, in order. Those that gather during a call
// leave together in the next.
//
// When a write fails, all that were queued behind it are dropped, and the history notes the gap,
// so that no episode is linked across it. The next call reports the
// failure, and so does the next of each thread that lost a write. Thread-safe. Not for users.
class WriteQueue {
 public:
  WriteQueue(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
             std::shared_ptr<WriteHistory> history)
      : channel_(std::move(channel)),
        receiver_(std::move(receiver)),
        history_(std::move(history)) {}
  // Calls AwaitEnd, and logs a failure that nobody has heard of.
  ~WriteQueue();

  // Waits only while the queue is full.
  Status Push(OutgoingWrite write, const Wait& wait);
  // Waits until the writes pushed so far are stored, or the table is holding one back.
  Status Settle(const Wait& wait);
  // The same, but it leaves a failure for the handle's own calls to report.
  Status SettleQuietly(const Wait& wait);
  // Waits until they are stored or have failed, and leaves a failure likewise.
  Status AwaitAnswers(const Wait& wait);
  // Waits until they are stored.
  Status Flush(const Wait& wait);
  // As Flush, for the handle's end: it gives the writes up if the table holds one back for long.
  Status Drain(const Wait& wait);
  // As Drain, but it reports no failure, and does not wait again once either has been interrupted.
  Status AwaitEnd(const Wait& wait);

 private:
  void Run();
  // Blocks for the writes of one message. Empty once the queue is being destroyed.
  std::vector<OutgoingWrite> TakeMessage();
  // A gap that only padding has followed goes to its writer's next write.
  void PassGapsOn(std::span<const OutgoingWrite> writes,
                  std::span<const v1::ExtendResponse> stored);
  // `wait` is for the ids of lost writes that are on a GPU.
  void OnAnswered(std::span<const OutgoingWrite> writes, size_t stored, const Status& status,
                  const Wait& wait);
  // Waits for `done`, which is asked under the lock.
  Status AwaitUnderLock(const Wait& wait, std::string_view what, const std::function<bool()>& done);
  // The same, or for a failure, which it returns.
  Status Await(const Wait& wait, std::string_view what, const std::function<bool()>& done);
  int64_t Pushed();
  void CountDrainer(int change, const Status& outcome = OkStatus());
  // OK unless the calling thread has a failure to report.
  Status TakeFailure() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<Receiver> receiver_;
  const std::shared_ptr<WriteHistory> history_;
  std::atomic<bool> awaiting_gpu_ = false;

  Mutex mutex_;
  std::deque<OutgoingWrite> unsent_ ABSL_GUARDED_BY(mutex_);
  // Of the writes that are unsent or unanswered.
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Counts of writes. Those that were dropped count as answered.
  int64_t pushed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t answered_ ABSL_GUARDED_BY(mutex_) = 0;
  // kNever unless the table is holding a write back.
  Time held_since_ ABSL_GUARDED_BY(mutex_) = kNever;
  // A failure is about to be recorded, and no write is taken until then.
  bool failing_ ABSL_GUARDED_BY(mutex_) = false;
  // The last failure, whether any call has reported it, and the threads that have yet to.
  Status failure_ ABSL_GUARDED_BY(mutex_);
  bool reported_ ABSL_GUARDED_BY(mutex_) = true;
  std::set<uint64_t> untold_threads_ ABSL_GUARDED_BY(mutex_);
  bool drain_interrupted_ ABSL_GUARDED_BY(mutex_) = false;
  // Callers in Drain.
  int draining_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // Started by the first write.
  std::thread thread_;
};

}  // namespace forebay
