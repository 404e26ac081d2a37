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

Status StepDelay::Hold(const Batch& frames, StepNote note) {
  if (held_.schema().size() == 0) {
    FOREBAY_ASSIGN(held_, Batch::Allocate(frames.shared_schema(), frames.shape()));
  }
  for (size_t i = 0; i < frames.schema().size(); ++i) {
    std::copy_n(frames.data(i), frames.bytes(i), held_.data(i));
  }
  held_note_ = std::move(note);
  held_note_.resetting = OnlyTruncated(frames);
  return OkStatus();
}

StatusOr<StepNote> StepDelay::Shift(const Batch& frames, StepNote note) {
  std::swap(held_, released_);
  StepNote earlier = std::move(held_note_);
  const auto* terminated = released_.data<bool>(column::kTerminated);
  auto* truncated = released_.data<bool>(column::kTruncated);
  for (const int64_t env : OnlyTruncated(frames)) {
    // The dropped frame was its episode's only one.
    if (terminated[env] || truncated[env]) continue;
    truncated[env] = true;
    earlier.dropped_rewards.emplace_back(env, frames.data<float>(column::kReward)[env]);
    for (const auto& score : note.scores) {
      if (score.first == env) earlier.scores.push_back(score);
    }
  }
  FOREBAY_TRY(Hold(frames, std::move(note)));
  return earlier;
}

}  // namespace forebay
