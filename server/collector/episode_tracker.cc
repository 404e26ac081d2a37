#include "server/collector/episode_tracker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/data/batch_ops.h"
#include "core/data/columns.h"

namespace forebay::server {
namespace {

// `dropped` is rising.
std::vector<int64_t> RowsWithout(int64_t rows, const std::vector<int64_t>& dropped) {
  std::vector<int64_t> kept;
  kept.reserve(rows);
  auto next = dropped.begin();
  for (int64_t row = 0; row < rows; ++row) {
    if (next != dropped.end() && *next == row) {
      ++next;
    } else {
      kept.push_back(row);
    }
  }
  return kept;
}

}  // namespace

// A chunk's rewards, and its part of the labels.
struct EpisodeTracker::ChunkColumns {
  const Chunk* chunk;
  const float* reward;
  int64_t reward_size;
  const bool* done;
  int64_t* traj_id;
  int64_t* step;
};

const SchemaPtr& EpisodeTracker::LabelSchema() {
  static const SchemaPtr kSchema = column::FixedSchema(
      {column::kDone, column::kTrajId, column::kStep, column::kWorker, column::kPolicyVersion});
  return kSchema;
}

StatusOr<Incoming> EpisodeTracker::Deliver(Worker& worker, int64_t steps, int64_t newest_version) {
  const int64_t envs = worker.queue.layout().envs;
  WorkerEnvs envs_of_rows = {worker.index, envs};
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
                       column::RewardSize(chunk.frames.schema()),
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
  Incoming delivered = {
      .frames = labelled, .worker_envs = std::move(envs_of_rows), .knows_envs = true};
  const std::optional<Batch>& on_gpu = chunks[0].on_gpu;
  if (resets.empty() && !on_gpu) return delivered;
  std::vector<int64_t> real = RowsWithout(labelled.rows(), resets);
  if (!resets.empty()) {
    FOREBAY_ASSIGN(delivered.frames, GatherRows(labelled, real, {std::ssize(real)}));
  }
  if (on_gpu) {
    FOREBAY_ASSIGN(SchemaPtr whole, Schema::Join(labelled.schema(), on_gpu->schema()));
    delivered.gpu = {on_gpu->Rows(0, on_gpu->rows()), std::move(real), std::move(whole)};
  }
  return delivered;
}

void EpisodeTracker::FollowEnv(const ChunkColumns& columns, int64_t env, int worker,
                               OpenEpisode& open) {
  const Chunk& chunk = *columns.chunk;
  const int64_t envs = chunk.layout.envs;
  const int64_t rows = chunk.frames.rows();
  const int64_t size = columns.reward_size;
  const bool has_resets = !chunk.resets.empty();
  // A local copy stays in registers, where the stores to the labels cannot alias it.
  Progress episode = chunk.after_reset ? Progress() : open.progress;
  open.returns.resize(size > 1 ? size : 0);
  for (int64_t row = env; row < rows; row += envs) {
    if (has_resets && std::binary_search(chunk.resets.begin(), chunk.resets.end(), row)) continue;
    if (episode.steps == 0) {
      episode = {.traj_id = next_traj_id_++};
      std::ranges::fill(open.returns, 0);
    }
    columns.traj_id[row] = episode.traj_id;
    columns.step[row] = episode.steps++;
    if (size == 1) {
      episode.episode_return += columns.reward[row];
    } else {
      for (int64_t i = 0; i < size; ++i) open.returns[i] += columns.reward[row * size + i];
    }
    if (!columns.done[row]) continue;
    Finish(chunk, row,
           {.episode_return = episode.episode_return,
            .length = episode.steps,
            .traj_id = episode.traj_id,
            .worker = worker,
            .policy_version = chunk.policy_versions[row / envs],
            .returns = open.returns});
    episode.steps = 0;
  }
  open.progress = episode;
}

void EpisodeTracker::Finish(const Chunk& chunk, int64_t row, FinishedEpisode episode) {
  if (const auto score = chunk.env_returns.find(row); score != chunk.env_returns.end()) {
    episode.env_return = score->second;
  }
  const std::span<double> sums =
      episode.returns.empty() ? std::span(&episode.episode_return, 1) : std::span(episode.returns);
  const int64_t first = row * std::ssize(sums);
  if (chunk.dropped_rewards.contains(first)) ++episode.length;
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const auto dropped = chunk.dropped_rewards.find(first + i);
    if (dropped != chunk.dropped_rewards.end()) sums[i] += dropped->second;
  }
  episode.episode_return = std::reduce(sums.begin(), sums.end());
  episode.number = next_episode_number_++;
  return_sum_ += episode.episode_return;
  if (std::isfinite(episode.episode_return)) {
    positive_return_sum_ += std::max(episode.episode_return, 0.0);
    negative_return_sum_ += std::max(-episode.episode_return, 0.0);
  }
  episodes_.Add(std::move(episode));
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
    episode.mutable_returns()->Assign(finished.returns.begin(), finished.returns.end());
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
  auto& means = *status.mutable_mean_returns();
  for (int64_t i = 1; i <= recent; ++i) {
    const FinishedEpisode& episode = episodes_.at(episodes_.end() - i);
    sum += episode.episode_return;
    means.Resize(static_cast<int>(episode.returns.size()), 0);
    for (int element = 0; element < means.size(); ++element)
      means[element] += episode.returns[element];
  }
  for (double& mean : means) mean /= static_cast<double>(recent);
  if (recent > 0) status.set_mean_return(sum / static_cast<double>(recent));
}

}  // namespace forebay::server
