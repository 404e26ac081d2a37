#include "worker/evaluate.h"

#include <algorithm>

#include "core/data/columns.h"

namespace forebay {
namespace {

void AddStep(std::span<const float> reward, v1::Episode& episode) {
  episode.set_length(episode.length() + 1);
  if (reward.size() > 1) episode.mutable_returns()->Resize(static_cast<int>(reward.size()), 0);
  for (int i = 0; i < std::ssize(reward); ++i) {
    episode.set_episode_return(episode.episode_return() + reward[i]);
    if (reward.size() > 1) episode.set_returns(i, episode.returns(i) + reward[i]);
  }
}

StatusOr<std::optional<v1::EvaluationReport>> RunEpisodes(Stepper& stepper,
                                                          const v1::EvaluationOrder& order,
                                                          const std::function<bool()>& wanted) {
  const int64_t envs = stepper.envs();
  std::vector<v1::Episode> running(envs);
  std::vector<int64_t> left(envs);
  for (int64_t env = 0; env < envs; ++env) left[env] = CeilDivide(order.episodes() - env, envs);

  v1::EvaluationReport report;
  report.set_id(order.id());
  while (report.episodes_size() < order.episodes()) {
    if (!wanted()) return std::optional<v1::EvaluationReport>();
    FOREBAY_ASSIGN(const StepNote step, stepper.StepEnvs(/*at_random=*/false));
    const Batch& frames = stepper.frames().value().on_host;
    const size_t size = column::RewardSize(frames.schema());
    const auto* rewards = frames.data<float>(column::kReward);
    const auto* terminated = frames.data<bool>(column::kTerminated);
    const auto* truncated = frames.data<bool>(column::kTruncated);
    for (const auto& [env, score] : step.scores) running[env].set_env_return(score);
    for (int64_t env = 0; env < envs; ++env) {
      if (left[env] == 0 || std::ranges::binary_search(step.resetting, env)) continue;
      v1::Episode& episode = running[env];
      AddStep({rewards + env * size, size}, episode);
      if (!terminated[env] && !truncated[env]) continue;
      episode.set_policy_version(step.policy_version);
      report.add_episodes()->Swap(&episode);
      --left[env];
    }
  }
  return std::optional(std::move(report));
}

}  // namespace

StatusOr<std::optional<v1::EvaluationReport>> Evaluate(Stepper& stepper,
                                                       const v1::EvaluationOrder& order,
                                                       const std::function<bool()>& wanted) {
  if (order.without_exploration()) FOREBAY_TRY(stepper.Explore(false));
  stepper.AbandonEpisodes();
  FOREBAY_ASSIGN(std::optional<v1::EvaluationReport> report, RunEpisodes(stepper, order, wanted));
  // Collection does not go on from the middle of an episode that it never saw.
  stepper.AbandonEpisodes();
  if (order.without_exploration()) FOREBAY_TRY(stepper.Explore(true));
  return report;
}

}  // namespace forebay
