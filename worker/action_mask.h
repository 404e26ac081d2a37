#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/util/random.h"
#include "worker/env.h"

namespace forebay {

// Keeps random actions to those that an env's mask allows. For each whole number of an action, the
// mask has a 0 or a 1 for each choice. For a MultiBinary action it may instead have Gymnasium's one
// value an element: 0 or 1 to force that value, and 2 for either.
class ActionMask {
 public:
  // The mask of "action/PART" is the column ROOT/PART of `masks`, or the columns below that name in
  // the order of their numbers. `masks` has the shape [envs], and Apply reads its current values.
  static StatusOr<ActionMask> Create(const Batch& masks, const std::string& root,
                                     const std::vector<ActionSpace>& spaces);

  // Draws the masked actions again. Where the mask allows no choice, the action stays as it is.
  // `log_probs` is empty, or has each env's for the unmasked draw, and is brought up to date.
  Status Apply(Random& random, Arrays actions, std::span<double> log_probs);

 private:
  struct Part {
    // Its position among the env's actions.
    size_t action = 0;
    ActionSpace space;
    // Positions in the schema of `masks_`.
    std::vector<size_t> columns;
    bool one_value_an_element = false;
  };

  // Fills `values_` with one env's mask for the part.
  Status Read(const Part& part, int64_t env);
  // Returns how many times as likely the mask makes a legal action, as a logarithm.
  double Draw(const Part& part, Random& random, std::byte* action) const;

  Batch masks_;
  std::vector<Part> parts_;
  std::vector<double> values_;
};

}  // namespace forebay
