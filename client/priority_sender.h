#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "core/batch.h"
#include "core/net/channel.h"
#include "core/util/mutex.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

// Sends one table's priority updates from a thread of its own, in order. Those that gather during
// a call leave together in the next. Thread-safe. Not for users.
class PrioritySender {
 public:
  PrioritySender(std::shared_ptr<Channel> channel, std::string table)
      : channel_(std::move(channel)), table_(std::move(table)) {}
  // Gives what is unsent two seconds to leave.
  ~PrioritySender();

  // Both wait only while a million priorities are unsent, or 64 updates from a GPU. All methods
  // report, once, the failure of an earlier update.
  Status Send(std::span<const int64_t> keys, std::span<const double> priorities, const Wait& wait);
  // As in Table::SendPriorities.
  Status Send(const Batch& keys, const Batch& priorities, ForeignStream stream, const Wait& wait);
  // Waits until the daemon has applied all that was given before this call.
  Status Flush(const Wait& wait);

 private:
  // Either updates that are known, or one whose copies may still be running.
  struct Part {
    v1::UpdatePrioritiesRequest known;
    std::optional<Batch> keys;
    Batch priorities;
  };

  Status AwaitRoom(const Wait& wait);
  void NoteGiven(int64_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run();
  // Sends the request unless it is empty, and empties it.
  void SendKnown(v1::UpdatePrioritiesRequest& request);
  void NoteAnswered(int64_t count, const Status& status);
  bool Abandoned();

  const std::shared_ptr<Channel> channel_;
  const std::string table_;
  std::atomic<bool> awaiting_gpu_ = false;

  Mutex mutex_;
  std::deque<Part> unsent_ ABSL_GUARDED_BY(mutex_);
  // Counts of priorities.
  int64_t unsent_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t given_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t answered_ ABSL_GUARDED_BY(mutex_) = 0;
  Status failure_ ABSL_GUARDED_BY(mutex_);
  Time give_up_ ABSL_GUARDED_BY(mutex_) = kNever;
  // Started by the first update.
  std::thread thread_;
};

}  // namespace forebay
