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
// how many have been used. Thread-safe. Not for users.
class Prefetcher {
 public:
  // `lease` may be null.
  Prefetcher(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
             std::shared_ptr<ClientLease> lease, std::unique_ptr<ClientStream> stream,
             v1::StreamSamplesRequest opening, Device device);
  ~Prefetcher();

  // For the next batch that has none. It leaves with the next report.
  void AddBeta(double beta);
  StatusOr<std::optional<Batch>> Next(const Wait& wait);
  void Close();

 private:
  std::optional<Batch> Pop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status ExplainTimeout();
  Status Run();
  // Writes what is due. Returns when to stop waiting for the daemon to confirm the close.
  Time Report();
  void End(const Status& status);

  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<Receiver> receiver_;
  const std::unique_ptr<ClientStream> stream_;
  const v1::StreamSamplesRequest opening_;
  const Device device_;
  // Only the thread uses these three.
  std::shared_ptr<ClientLease> lease_;
  bool opened_ = false;
  bool said_last_ = false;

  Mutex mutex_;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  std::vector<double> unsent_betas_ ABSL_GUARDED_BY(mutex_);
  int64_t consumed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t reported_ ABSL_GUARDED_BY(mutex_) = 0;
  // Half the prefetch depth: few messages, and the daemon refills while the other half is used.
  int64_t report_every_ ABSL_GUARDED_BY(mutex_) = 1;
  Time close_by_ ABSL_GUARDED_BY(mutex_) = kNever;
  std::optional<Status> ended_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace forebay
