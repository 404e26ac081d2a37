#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <thread>

#include "client/receiver.h"
#include "core/batch.h"
#include "core/mutex.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

// The client's end of StreamSamples: a thread that receives and casts batches, and tells the daemon
// how many have been used. It opens another stream when one is lost. Thread-safe. Not for users.
class Prefetcher {
 public:
  // `lease` may be null. `consumes` says that the table has max_times_sampled.
  Prefetcher(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
             std::shared_ptr<ClientLease> lease, std::unique_ptr<ClientStream> stream,
             v1::StreamSamplesRequest opening, Device device, bool consumes);
  ~Prefetcher();

  // For the next batch that has none. It leaves with the next report.
  void AddBeta(double beta);
  StatusOr<std::optional<Batch>> Next(const Wait& wait);
  void Close();

 private:
  std::optional<Batch> Pop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status ExplainTimeout();
  Status Run();
  // Until the stream ends.
  Status Pump(ClientStream& stream, const Wait& until_closed);
  // Waits for the batches that came to be used, so that no more than the depth are ever ahead.
  void Drain();
  StatusOr<ClientStream*> Reopen(const Wait& until_closed);
  // Writes what is due. Returns when to stop waiting for the daemon to confirm the close.
  Time Report(ClientStream& stream);
  void End(const Status& status);

  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<Receiver> receiver_;
  const v1::StreamSamplesRequest opening_;
  const Device device_;
  const bool consumes_;
  // Only the thread uses these four.
  std::optional<int64_t> since_;
  std::shared_ptr<ClientLease> lease_;
  bool opened_ = false;
  bool said_last_ = false;

  Mutex mutex_;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  // Only the thread replaces it.
  std::unique_ptr<ClientStream> stream_ ABSL_GUARDED_BY(mutex_);
  // Of the batches that have not come, and how many of them this stream has been told.
  std::deque<double> betas_ ABSL_GUARDED_BY(mutex_);
  int64_t betas_sent_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  // Both count this stream's batches.
  int64_t consumed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t reported_ ABSL_GUARDED_BY(mutex_) = 0;
  // Half the prefetch depth: few messages, and the daemon refills while the other half is used.
  int64_t report_every_ ABSL_GUARDED_BY(mutex_) = 1;
  Time close_by_ ABSL_GUARDED_BY(mutex_) = kNever;
  std::optional<Status> ended_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace forebay
