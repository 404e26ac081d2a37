#include "worker/evaluate.h"

#include "absl/cleanup/cleanup.h"
#include "core/data/columns.h"

namespace forebay {

StatusOr<std::optional<v1::EvaluationReport>> Evaluate(Stepper& stepper,
                                                       const v1::EvaluationOrder& order,
                                                       const std::function<bool()>& wanted) {
  const int64_t envs = stepper.envs();
  std::vector<v1::Episode> running(envs);
  std::vector<int64_t> left(envs);
  for (int64_t env = 0; env < envs; ++env) left[env] = CeilDivide(order.episodes() - env, envs);

  stepper.AbandonEpisodes();
  // Collection does not go on from the middle of an episode that it never saw.
  const absl::Cleanup abandon = [&stepper] { stepper.AbandonEpisodes(); };
  v1::EvaluationReport report;
  report.set_id(order.id());
  while (report.episodes_size() < order.episodes()) {
    if (!wanted()) return std::optional<v1::EvaluationReport>();
    FOREBAY_ASSIGN(const StepNote step, stepper.Advance(/*at_random=*/false));
    const auto* rewards = stepper.frames()->data<float>(column::kReward);
    const auto* terminated = stepper.frames()->data<bool>(column::kTerminated);
    const auto* truncated = stepper.frames()->data<bool>(column::kTruncated);
    for (const auto& [env, score] : step.scores) running[env].set_env_return(score);
    for (int64_t env = 0; env < envs; ++env) {
      if (left[env] == 0) continue;
      v1::Episode& episode = running[env];
      episode.set_episode_return(episode.episode_return() + rewards[env]);
      episode.set_length(episode.length() + 1);
      if (!terminated[env] && !truncated[env]) continue;
      episode.set_policy_version(step.policy_version);
      report.add_episodes()->Swap(&episode);
      --left[env];
    }
  }
  return std::optional(std::move(report));
}

}  // namespace forebay
