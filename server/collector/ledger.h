#pragma once

#include <optional>
#include <vector>

#include "forebay/v1/status.pb.h"
#include "server/collector/recent_log.h"
#include "server/collector/worker.h"

namespace forebay::server {

struct FinishedEpisode {
  double episode_return = 0;
  int64_t length = 0;
  int64_t traj_id = 0;
  int worker = 0;
  int64_t policy_version = 0;
  std::optional<double> env_return;
};

// Follows every env's episode as its frames are delivered, and labels them. Ids are handed out
// here, not on arrival, so they have no gaps and owe nothing to the network's timing.
// Not thread-safe.
class Ledger {
 public:
  // The columns that Deliver adds.
  static const SchemaPtr& LabelSchema();

  // Takes the worker's oldest `steps`, which share a layout, and returns them labelled, step by
  // step, less any resets. New episodes get their ids in env, then time order.
  StatusOr<Batch> Deliver(Worker& worker, int64_t steps, int64_t newest_version);

  int64_t frames() const { return frames_; }
  const RecentLog<FinishedEpisode>& episodes() const { return episodes_; }
  void Describe(v1::CollectorStatus& status) const;

 private:
  struct OpenEpisode {
    int64_t traj_id = 0;
    // 0 between episodes.
    int64_t steps = 0;
    double episode_return = 0;
  };
  struct ChunkColumns;

  void FollowEnv(const ChunkColumns& columns, int64_t env, int worker, OpenEpisode& open);

  // By worker, then env.
  std::vector<std::vector<OpenEpisode>> open_;
  int64_t next_traj_id_ = 0;
  int64_t frames_ = 0;
  int64_t policy_frames_ = 0;
  int64_t policy_lag_sum_ = 0;
  double return_sum_ = 0;
  RecentLog<FinishedEpisode> episodes_{100'000};
};

}  // namespace forebay::server
