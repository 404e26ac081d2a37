#include "worker/step_delay.h"

#include <algorithm>

#include "core/data/columns.h"

namespace forebay {
namespace {

// The envs whose frame is truncated and not terminated, in rising order.
std::vector<int64_t> OnlyTruncated(const Batch& frames) {
  const auto* terminated = frames.data<bool>(column::kTerminated);
  const auto* truncated = frames.data<bool>(column::kTruncated);
  std::vector<int64_t> envs;
  for (int64_t env = 0; env < frames.rows(); ++env) {
    if (truncated[env] && !terminated[env]) envs.push_back(env);
  }
  return envs;
}

}  // namespace

Status StepDelay::Hold(const StepFrames& frames, StepNote note) {
  if (held_.on_host.schema().size() == 0) {
    FOREBAY_ASSIGN(held_, frames.AllocateLike(frames.on_host.shape()));
  }
  held_note_ = std::move(note);
  held_note_.resetting = OnlyTruncated(frames.on_host);
  return frames.CopyTo(held_, 0);
}

StatusOr<StepNote> StepDelay::Shift(const StepFrames& frames, StepNote note) {
  std::swap(held_, released_);
  StepNote earlier = std::move(held_note_);
  const auto* terminated = released_.on_host.data<bool>(column::kTerminated);
  auto* truncated = released_.on_host.data<bool>(column::kTruncated);
  const auto* rewards = frames.on_host.data<float>(column::kReward);
  const int64_t size = column::RewardSize(frames.on_host.schema());
  for (const int64_t env : OnlyTruncated(frames.on_host)) {
    // The dropped frame was its episode's only one.
    if (terminated[env] || truncated[env]) continue;
    truncated[env] = true;
    for (int64_t at = env * size; at < (env + 1) * size; ++at)
      earlier.dropped_rewards.emplace_back(at, rewards[at]);
    const auto score =
        std::ranges::lower_bound(note.scores, env, {}, &std::pair<int64_t, double>::first);
    if (score != note.scores.end() && score->first == env) earlier.scores.push_back(*score);
  }
  FOREBAY_TRY(Hold(frames, std::move(note)));
  return earlier;
}

}  // namespace forebay
