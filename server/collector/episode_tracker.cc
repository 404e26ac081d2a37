#include "server/collector/episode_tracker.h"

#include <algorithm>
#include <cmath>

#include "core/data/batch_ops.h"
#include "core/data/columns.h"

namespace forebay::server {
namespace {

// `dropped` is rising.
StatusOr<Batch> WithoutRows(const Batch& batch, const std::vector<int64_t>& dropped) {
  std::vector<int64_t> kept;
  for (int64_t row = 0; row < batch.rows(); ++row) {
    if (!std::binary_search(dropped.begin(), dropped.end(), row)) kept.push_back(row);
  }
  return GatherRows(batch, kept, {std::ssize(kept)});
}

}  // namespace

// A chunk's rewards, and its part of the labels.
struct EpisodeTracker::ChunkColumns {
  const Chunk* chunk;
  const float* reward;
  const bool* done;
  int64_t* traj_id;
  int64_t* step;
};

const SchemaPtr& EpisodeTracker::LabelSchema() {
  static const SchemaPtr kSchema = column::FixedSchema(
      {column::kDone, column::kTrajId, column::kStep, column::kWorker, column::kPolicyVersion});
  return kSchema;
}

StatusOr<Batch> EpisodeTracker::Deliver(Worker& worker, int64_t steps, int64_t newest_version,
                                        WorkerEnvs& envs_of_rows) {
  const int64_t envs = worker.queue.layout().envs;
  envs_of_rows = {worker.index, envs};
  FOREBAY_ASSIGN(const Batch labels, Batch::Allocate(LabelSchema(), {steps * envs}));
  const std::vector<Chunk> chunks = worker.queue.Pop(steps);
  std::fill_n(labels.data<int32_t>(column::kWorker), labels.rows(), worker.index);

  const auto count_lag = [&](int64_t frames, int64_t version) {
    if (version < 0) return;
    const int64_t behind = newest_version - version - (version < leap_.first ? leap_.second : 0);
    lag_.Add(frames, behind);
    worker.lag.Add(frames, behind);
  };
  std::vector<Batch> frames;
  std::vector<ChunkColumns> columns;
  std::vector<int64_t> resets;
  int64_t first_row = 0;
  for (const Chunk& chunk : chunks) {
    const auto* terminated = chunk.frames.data<const uint8_t>(column::kTerminated);
    const auto* truncated = chunk.frames.data<const uint8_t>(column::kTruncated);
    std::transform(terminated, terminated + chunk.frames.rows(), truncated,
                   labels.data<uint8_t>(column::kDone) + first_row, std::bit_or<uint8_t>());
    int64_t* versions = labels.data<int64_t>(column::kPolicyVersion) + first_row;
    for (const int64_t version : chunk.policy_versions) {
      versions = std::fill_n(versions, envs, version);
      count_lag(envs, version);
    }
    for (const int64_t row : chunk.resets) {
      envs_of_rows.skips.push_back(first_row + row - std::ssize(resets));
      resets.push_back(first_row + row);
      count_lag(-1, chunk.policy_versions[row / envs]);
    }
    columns.push_back({&chunk, chunk.frames.data<float>(column::kReward),
                       labels.data<bool>(column::kDone) + first_row,
                       labels.data<int64_t>(column::kTrajId) + first_row,
                       labels.data<int64_t>(column::kStep) + first_row});
    frames.push_back(chunk.frames);
    first_row += chunk.frames.rows();
  }

  open_.resize(std::max<size_t>(open_.size(), worker.index + 1));
  std::vector<OpenEpisode>& open = open_[worker.index];
  open.resize(envs);
  for (int64_t env = 0; env < envs; ++env) {
    for (const ChunkColumns& part : columns) FollowEnv(part, env, worker.index, open[env]);
  }
  frames_ += labels.rows() - std::ssize(resets);
  FOREBAY_ASSIGN(const Batch joined, Concatenate(frames));
  FOREBAY_ASSIGN(const Batch labelled, joined.With(labels));
  return resets.empty() ? labelled : WithoutRows(labelled, resets);
}

void EpisodeTracker::FollowEnv(const ChunkColumns& columns, int64_t env, int worker,
                               OpenEpisode& open) {
  const Chunk& chunk = *columns.chunk;
  const int64_t envs = chunk.layout.envs;
  const int64_t rows = chunk.frames.rows();
  const bool has_resets = !chunk.resets.empty();
  // A local copy stays in registers, where the stores to the labels cannot alias it.
  OpenEpisode episode = chunk.after_reset ? OpenEpisode() : open;
  for (int64_t row = env; row < rows; row += envs) {
    if (has_resets && std::binary_search(chunk.resets.begin(), chunk.resets.end(), row)) continue;
    if (episode.steps == 0) episode = {.traj_id = next_traj_id_++};
    columns.traj_id[row] = episode.traj_id;
    columns.step[row] = episode.steps++;
    episode.episode_return += columns.reward[row];
    if (!columns.done[row]) continue;
    FinishedEpisode finished = {episode.episode_return, episode.steps, episode.traj_id, worker,
                                chunk.policy_versions[row / envs]};
    if (const auto score = chunk.env_returns.find(row); score != chunk.env_returns.end()) {
      finished.env_return = score->second;
    }
    if (const auto last = chunk.dropped_rewards.find(row); last != chunk.dropped_rewards.end()) {
      finished.episode_return += last->second;
      ++finished.length;
    }
    finished.number = next_episode_number_++;
    return_sum_ += finished.episode_return;
    if (std::isfinite(finished.episode_return)) {
      positive_return_sum_ += std::max(finished.episode_return, 0.0);
      negative_return_sum_ += std::max(-finished.episode_return, 0.0);
    }
    episodes_.Add(finished);
    episode.steps = 0;
  }
  open = episode;
}

void EpisodeTracker::ListEpisodes(int64_t cursor, v1::Episodes& response) const {
  // A cursor past the end belongs to an earlier collector of the same name.
  if (cursor < 0 || cursor > next_episode_number_) cursor = 0;
  response.set_cursor(next_episode_number_);
  int64_t first = episodes_.end();
  while (first > episodes_.first() && episodes_.at(first - 1).number >= cursor) --first;
  if (first == episodes_.first() && first < episodes_.end()) {
    response.set_missed(std::min(first, episodes_.at(first).number - cursor));
  }
  for (; first < episodes_.end(); ++first) {
    const FinishedEpisode& finished = episodes_.at(first);
    v1::Episode& episode = *response.add_episodes();
    episode.set_episode_return(finished.episode_return);
    episode.set_length(finished.length);
    episode.set_traj_id(finished.traj_id);
    episode.set_worker(finished.worker);
    episode.set_policy_version(finished.policy_version);
    if (finished.env_return) episode.set_env_return(*finished.env_return);
  }
}

void EpisodeTracker::Describe(v1::CollectorStatus& status) const {
  status.set_frames(frames_);
  status.set_episodes(episodes_.end());
  status.set_episode_return_sum(return_sum_);
  status.set_positive_return_sum(positive_return_sum_);
  status.set_negative_return_sum(negative_return_sum_);
  status.set_policy_frames(lag_.frames);
  status.set_policy_lag_sum(lag_.sum);
  const int64_t recent = std::min<int64_t>(episodes_.end() - episodes_.first(), 100);
  double sum = 0;
  for (int64_t i = 1; i <= recent; ++i) sum += episodes_.at(episodes_.end() - i).episode_return;
  if (recent > 0) status.set_mean_return(sum / static_cast<double>(recent));
}

}  // namespace forebay::server
