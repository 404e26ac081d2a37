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

class Receiver;

// Sends one table's updates, of priorities and of columns, from a thread of its own and in order.
// Priorities that gather during a call leave together in the next. Thread-safe. Not for users.
class UpdateSender {
 public:
  UpdateSender(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
               std::string table)
      : channel_(std::move(channel)), receiver_(std::move(receiver)), table_(std::move(table)) {}
  // Waits for the updates of columns, and gives priorities that are unsent two seconds to leave.
  ~UpdateSender();

  // These wait only while 16 MiB are unsent, or 64 updates of columns or from a GPU. They and Flush
  // report, once, the failure of an earlier update.
  Status Send(std::span<const int64_t> keys, std::span<const double> priorities, const Wait& wait);
  // As in Table::SendPriorities.
  Status Send(const Batch& keys, const Batch& priorities, ForeignStream stream, const Wait& wait);
  Status Send(v1::UpdateFramesRequest request, const Wait& wait);
  // Waits until the daemon has applied all that was given before this call.
  Status Flush(const Wait& wait);
  // Waits for the updates of columns, which are data and must not be lost as priorities may be. It
  // reports no failure, and does not wait for the same ones again once it has been interrupted.
  Status AwaitColumns(const Wait& wait);
  // The same for a client that is closing. It reports their failure.
  Status DrainColumns(const Wait& wait);

  // Sends it from the calling thread, ahead of any that are unsent.
  StatusOr<int64_t> Apply(v1::UpdateFramesRequest& request, const Wait& wait) const;

 private:
  // Priorities that are known, or some whose copies may still be running, or an update of columns.
  struct Part {
    v1::UpdatePrioritiesRequest known;
    std::optional<Batch> keys;
    Batch priorities;
    std::optional<v1::UpdateFramesRequest> frames;
  };

  Status AwaitRoom(const Wait& wait);
  Status AwaitAnswers(int64_t due, const Wait& wait);
  void NoteGiven(int64_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run();
  // Sends the request unless it is empty, and empties it.
  void SendKnown(v1::UpdatePrioritiesRequest& request);
  void NoteAnswered(int64_t count, const Status& status);
  bool Abandoned();

  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<Receiver> receiver_;
  const std::string table_;
  std::atomic<bool> awaiting_gpu_ = false;

  Mutex mutex_;
  std::deque<Part> unsent_ ABSL_GUARDED_BY(mutex_);
  // Counts of priorities. An update of columns counts as the priorities that have as many bytes.
  int64_t unsent_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t given_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t answered_ ABSL_GUARDED_BY(mutex_) = 0;
  // given_ as of the last update of columns.
  int64_t columns_due_ ABSL_GUARDED_BY(mutex_) = 0;
  Status failure_ ABSL_GUARDED_BY(mutex_);
  Time give_up_ ABSL_GUARDED_BY(mutex_) = kNever;
  // Started by the first update.
  std::thread thread_;
};

}  // namespace forebay
