#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace forebay {

// What the daemon is told of a step, beside its frames.
struct StepNote {
  int64_t policy_version = 0;
  // Whether every env was reset before it, abandoning its episode.
  bool after_reset = false;
  // The envs that gave no frame: they spent the step on a reset, or their frame was dropped.
  std::vector<int64_t> resetting;
  // By env, its own score for the episode that ended.
  std::vector<std::pair<int64_t, double>> scores;
  // The reward of the dropped step that follows this one and was its episode's last, by each
  // number's position among the step's rewards.
  std::vector<std::pair<int64_t, float>> dropped_rewards;
};

}  // namespace forebay
