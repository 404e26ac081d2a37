#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/rank_batches.h"
#include "core/batch.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

class Receiver;

using v1::Episode;
using Params = std::map<std::string, double>;

// One published version.
struct PublishedWeights {
  int64_t version = 0;
  // On the host, of shape {}. It has no columns if only numbers were published.
  Batch tensors;
  Params params;
};

struct NextOptions {
  // This process's device for the batch. Unset: where the collector's `device` and transforms say.
  std::optional<std::string> device;
  Wait wait;
  // As in Batch::To.
  bool non_blocking = false;
};

// A handle on a daemon's collector. Copies share their place among its batches and episodes.
// Thread-safe; calls of Next take turns, so threads that read side by side each need their own
// handle from the Client.
class Collector {
 public:
  const std::string& name() const;
  StatusOr<v1::CollectorStatus> GetStatus(const Wait& wait = {}) const;
  // Real frames so far.
  StatusOr<int64_t> Frames(const Wait& wait = {}) const;

  // Changes total_frames, stall_timeout, preemptive_threshold or preemption_grace, in the way of
  // Table::Configure.
  Status Configure(const v1::CollectorOptions& options, const std::vector<std::string>& fields = {},
                   const Wait& wait = {}) const;

  // Empty once total_frames are delivered. A call that fails loses no batch. A failed worker is a
  // kWorkerError if none is left, or under on_worker_failure "raise".
  StatusOr<std::optional<Batch>> Next(const NextOptions& options = {}) const;
  // For one process of several that each take an equal share of every batch. `device` is as in
  // NextOptions.
  StatusOr<RankBatches> Batches(const v1::Rank& rank,
                                const std::optional<std::string>& device = std::nullopt,
                                const Wait& wait = {}) const;

  // Copies the tensors, a batch of shape {} on any device, and returns the new version. Numbers
  // left out keep their values.
  StatusOr<int64_t> Publish(const Batch& tensors, const Params& params = {},
                            const Wait& wait = {}) const;
  // The same, but the tensors stay as they are.
  StatusOr<int64_t> PublishParams(const Params& params, const Wait& wait = {}) const;
  // The newest, or nothing if none is published. With `newer_than` it waits for a later version,
  // and gives nothing once the timeout has run out. A worker's token may call it.
  StatusOr<std::optional<PublishedWeights>> Weights(
      std::optional<int64_t> newer_than = std::nullopt, const Wait& wait = {}) const;

  // Those finished since the last call. The daemon keeps the last 100,000.
  StatusOr<std::vector<Episode>> Episodes(const Wait& wait = {}) const;

  // Resets the envs, runs that many episodes over all of them under the newest weights, and stores
  // nothing. By default a sync collector's policy explores as in collection, and an async one's
  // does not.
  StatusOr<std::vector<Episode>> Evaluate(int64_t episodes, const Wait& wait = {},
                                          std::optional<bool> explore = std::nullopt) const;

 private:
  friend class Client;
  struct State;

  // Without `on_warning`, it does not watch for them.
  static StatusOr<Collector> Open(std::shared_ptr<Channel> channel,
                                  std::shared_ptr<Receiver> receiver,
                                  const v1::CollectorStatus& status,
                                  std::function<void(const v1::Warning&)> on_warning);
  Collector() = default;
  StatusOr<int64_t> Send(v1::PublishRequest& request, const Params& params, const Wait& wait) const;

  std::shared_ptr<State> state_;
};

}  // namespace forebay
