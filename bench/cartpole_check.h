#pragma once

#include <algorithm>

#include "core/batch.h"
#include "core/data/columns.h"
#include "worker/envs/classic_control.h"

namespace forebay {

// A fast wrong answer fails: every sampled frame must be one step of CartPole.
inline Status CheckCartPoleFrames(const Batch& sample) {
  FOREBAY_ASSIGN(const auto before, sample.Values<float>(column::kObservation));
  FOREBAY_ASSIGN(const auto after, sample.Values<float>(column::kNextObservation));
  FOREBAY_ASSIGN(const auto actions, sample.Values<int64_t>(column::kAction));
  FOREBAY_ASSIGN(const auto log_probs, sample.Values<float>(column::kLogProb));
  for (int64_t row = 0; row < sample.rows(); ++row) {
    const float* state = &before[row * 4];
    CartPole pole = {state[0], state[1], state[2], state[3]};
    pole.Step(actions[row]);
    const bool follows = std::equal(&after[row * 4], &after[row * 4] + 4, pole.Observe().begin(),
                                    [](double a, double b) { return std::abs(a - b) < 1e-5; });
    if (!follows || !(log_probs[row] < 0)) return absl::DataLossError("a stored frame is wrong");
  }
  return OkStatus();
}

}  // namespace forebay
