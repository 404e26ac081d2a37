#pragma once

#include <optional>
#include <vector>

#include "forebay/v1/service.pb.h"
#include "server/collector/recent_log.h"
#include "server/collector/worker.h"
#include "server/replay/index/ingest.h"

namespace forebay::server {

struct FinishedEpisode {
  double episode_return = 0;
  int64_t length = 0;
  int64_t traj_id = 0;
  int worker = 0;
  int64_t policy_version = 0;
  std::optional<double> env_return;
  // What a reader's cursor counts. It leaps after a crash, so that no cursor is ahead of it.
  int64_t number = 0;
  // As in v1::Episode.
  std::vector<double> returns;
};

// Follows every env's episode as its frames are delivered, and labels them. Ids are handed out
// here, not on arrival, so they have no gaps and owe nothing to the network's timing.
// Not thread-safe.
class EpisodeTracker {
 public:
  EpisodeTracker(int64_t first_traj_id, int64_t first_episode_number)
      : next_traj_id_(first_traj_id), next_episode_number_(first_episode_number) {}

  // The columns that Deliver adds.
  static const SchemaPtr& LabelSchema();

  // Takes the worker's oldest `steps`, which share a layout, and returns them labelled, step by
  // step, less any resets. New episodes get their ids in env, then time order. Steps with
  // columns on a GPU must be of one chunk.
  StatusOr<Incoming> Deliver(Worker& worker, int64_t steps, int64_t newest_version);

  // Versions leap after a crash, which is no lag: `skipped` of those below `version` never were.
  void SkipVersions(int64_t version, int64_t skipped) { leap_ = {version, skipped}; }

  int64_t next_traj_id() const { return next_traj_id_; }
  // Another collector has used the ids below `end` in a table that this one feeds.
  void SkipIds(int64_t end) { next_traj_id_ = std::max(next_traj_id_, end); }

  int64_t frames() const { return frames_; }
  // No id or episode number from here on has been handed out.
  int64_t next_number() const { return std::max(next_traj_id_, next_episode_number_); }
  // Those that have finished since the answer that had the cursor.
  void ListEpisodes(int64_t cursor, v1::Episodes& response) const;

  void Describe(v1::CollectorStatus& status) const;

 private:
  friend class EpisodesCodec;

  struct Progress {
    int64_t traj_id = 0;
    // 0 between episodes.
    int64_t steps = 0;
    double episode_return = 0;
  };
  struct OpenEpisode {
    Progress progress;
    // As in v1::Episode.
    std::vector<double> returns;
  };
  struct ChunkColumns;

  void FollowEnv(const ChunkColumns& columns, int64_t env, int worker, OpenEpisode& open);
  // `episode` has ended at that row of the chunk.
  void Finish(const Chunk& chunk, int64_t row, FinishedEpisode episode);

  // By worker, then env.
  std::vector<std::vector<OpenEpisode>> open_;
  int64_t next_traj_id_;
  int64_t next_episode_number_;
  int64_t frames_ = 0;
  PolicyLag lag_;
  std::pair<int64_t, int64_t> leap_;
  double return_sum_ = 0;
  // As in CollectorStatus.
  double positive_return_sum_ = 0;
  double negative_return_sum_ = 0;
  RecentLog<FinishedEpisode> episodes_{100'000};
};

}  // namespace forebay::server
