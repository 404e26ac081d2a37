#include "server/checkpoint/episodes_codec.h"

#include <algorithm>

namespace forebay::server {
namespace {

int64_t ReturnsIn(const Schema& schema) {
  const std::optional<size_t> index = schema.Find("returns");
  return index ? schema[*index].elements() : 0;
}

// As columns, which take far less time and memory than a message for each of 100,000.
struct EpisodeColumns {
  // `returns` is how many each episode has.
  static SchemaPtr SchemaFor(int64_t returns) {
    std::vector<Column> columns = {
        {"episode_return", DType::kFloat64}, {"length", DType::kInt64},
        {"traj_id", DType::kInt64},          {"worker", DType::kInt32},
        {"policy_version", DType::kInt64},   {"env_return", DType::kFloat64},
        {"has_env_return", DType::kBool},    {"number", DType::kInt64},
    };
    if (returns > 0) columns.push_back({"returns", DType::kFloat64, {returns}});
    return *Schema::Create(std::move(columns));
  }

  void Set(int64_t row, const FinishedEpisode& episode) const {
    episode_return[row] = episode.episode_return;
    length[row] = episode.length;
    traj_id[row] = episode.traj_id;
    worker[row] = episode.worker;
    policy_version[row] = episode.policy_version;
    env_return[row] = episode.env_return.value_or(0);
    has_env_return[row] = episode.env_return.has_value();
    number[row] = episode.number;
    std::copy_n(episode.returns.begin(), std::min(size, std::ssize(episode.returns)),
                returns + row * size);
  }

  FinishedEpisode Get(int64_t row) const {
    return {
        episode_return[row], length[row],
        traj_id[row],        worker[row],
        policy_version[row], has_env_return[row] ? std::optional(env_return[row]) : std::nullopt,
        number[row],         {returns + row * size, returns + (row + 1) * size}};
  }

  const Batch& batch;
  double* episode_return = batch.data<double>("episode_return");
  int64_t* length = batch.data<int64_t>("length");
  int64_t* traj_id = batch.data<int64_t>("traj_id");
  int32_t* worker = batch.data<int32_t>("worker");
  int64_t* policy_version = batch.data<int64_t>("policy_version");
  double* env_return = batch.data<double>("env_return");
  bool* has_env_return = batch.data<bool>("has_env_return");
  int64_t* number = batch.data<int64_t>("number");
  int64_t size = ReturnsIn(batch.schema());
  double* returns = size > 0 ? batch.data<double>("returns") : nullptr;
};

}  // namespace

Status EpisodesCodec::Save(const EpisodeTracker& tracker, v1::SavedCollector& saved,
                           Attachments& attachments) {
  v1::SavedLedger& ledger = *saved.mutable_ledger();
  ledger.set_next_traj_id(tracker.next_traj_id_);
  ledger.set_next_episode_number(tracker.next_episode_number_);
  ledger.set_frames(tracker.frames_);
  ledger.set_episodes(tracker.episodes_.end());
  ledger.set_episode_return_sum(tracker.return_sum_);
  ledger.set_positive_return_sum(tracker.positive_return_sum_);
  ledger.set_negative_return_sum(tracker.negative_return_sum_);
  ledger.set_policy_frames(tracker.lag_.frames);
  ledger.set_policy_lag_sum(tracker.lag_.sum);
  const int64_t count = tracker.episodes_.end() - tracker.episodes_.first();
  const int64_t returns =
      count == 0 ? 0 : std::ssize(tracker.episodes_.at(tracker.episodes_.first()).returns);
  FOREBAY_ASSIGN(const Batch recent, Batch::Allocate(EpisodeColumns::SchemaFor(returns), {count}));
  ledger.set_recent_episodes(attachments.Add(recent, [recent, episodes = tracker.episodes_] {
    const EpisodeColumns columns = {recent};
    for (int64_t row = 0; row < recent.rows(); ++row)
      columns.Set(row, episodes.at(episodes.first() + row));
  }));
  for (int worker = 0; worker < std::ssize(tracker.open_); ++worker) {
    for (const EpisodeTracker::OpenEpisode& open : tracker.open_[worker]) {
      v1::SavedOpenEpisode& kept = *saved.mutable_workers(worker)->add_episodes();
      kept.set_traj_id(open.progress.traj_id);
      kept.set_steps(open.progress.steps);
      kept.set_episode_return(open.progress.episode_return);
      kept.mutable_returns()->Assign(open.returns.begin(), open.returns.end());
    }
  }
  return OkStatus();
}

// Open episodes outlast a crash too: the queued steps go on with them, and a new session does not.
Status EpisodesCodec::Restore(const v1::SavedCollector& saved, const Restoring& restoring,
                              EpisodeTracker& tracker) {
  const v1::SavedLedger& ledger = saved.ledger();
  tracker.next_traj_id_ = restoring.Next(IdAllocator::kTrajectory, ledger.next_traj_id());
  tracker.next_episode_number_ =
      restoring.Next(IdAllocator::kTrajectory, ledger.next_episode_number());
  tracker.frames_ = ledger.frames();
  tracker.return_sum_ = ledger.episode_return_sum();
  tracker.positive_return_sum_ = ledger.positive_return_sum();
  tracker.negative_return_sum_ = ledger.negative_return_sum();
  tracker.lag_.frames = ledger.policy_frames();
  tracker.lag_.sum = ledger.policy_lag_sum();
  FOREBAY_ASSIGN(const Batch recent, restoring.attachments.Get(ledger.recent_episodes()));
  FOREBAY_TRY(EpisodeColumns::SchemaFor(ReturnsIn(recent.schema()))
                  ->Expect(recent.schema(), "the checkpoint"));
  FOREBAY_TRY(Sound(recent.rows() <= ledger.episodes(), "the number of episodes"));
  tracker.episodes_.StartAt(ledger.episodes() - recent.rows());
  const EpisodeColumns columns = {recent};
  for (int64_t row = 0; row < recent.rows(); ++row) tracker.episodes_.Add(columns.Get(row));
  for (const v1::SavedWorker& worker : saved.workers()) {
    std::vector<EpisodeTracker::OpenEpisode>& open = tracker.open_.emplace_back();
    for (const v1::SavedOpenEpisode& kept : worker.episodes()) {
      open.push_back({{kept.traj_id(), kept.steps(), kept.episode_return()},
                      {kept.returns().begin(), kept.returns().end()}});
    }
  }
  return OkStatus();
}

}  // namespace forebay::server
