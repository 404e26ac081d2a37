#pragma once

#include <span>
#include <vector>

#include "core/batch.h"

namespace forebay {

// The outputs of a policy that describe the action it chose, known by their names. Warm-up replaces
// that action, so it must replace these too.
class ActionOutputs {
 public:
  // `extras` are a policy's, of shape [envs]. Replace writes to their memory.
  explicit ActionOutputs(Batch extras);

  bool has_log_prob() const { return !log_probs_.empty(); }

  // The log-probability of the whole action becomes that of each env's random draw, which
  // `log_probs` has if has_log_prob(). The other outputs get NaN, or -1 if they are integers.
  void Replace(std::span<const double> log_probs) const;

 private:
  Batch extras_;
  // Positions in the schema of `extras_`.
  std::vector<size_t> log_probs_;
  std::vector<size_t> unknown_;
};

}  // namespace forebay
