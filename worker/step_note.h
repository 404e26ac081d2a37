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
  // The envs that spent it on a reset, and so gave no frame.
  std::vector<int64_t> resetting;
  // By env, its own score for the episode that ended.
  std::vector<std::pair<int64_t, double>> scores;
};

}  // namespace forebay
