#pragma once

#include <cstddef>
#include <vector>

#include "core/data/schema.h"
#include "core/util/random.h"

namespace forebay {

// An env's action, or one part of it.
struct ActionSpace {
  // One of `choices`, as an int64 scalar from 0.
  static ActionSpace Discrete(int64_t choices);
  // A float32 vector.
  static ActionSpace Box(std::vector<double> low, std::vector<double> high);

  // Whether it is a single whole number.
  bool discrete() const { return !IsFloat(column.dtype) && column.elements() == 1; }

  // Named "action", or "action/PART".
  Column column;
  // For each element, both included. They may be infinite.
  std::vector<double> low;
  std::vector<double> high;
};

// Writes a random action for each env.
void DrawActions(const ActionSpace& space, int64_t envs, Random& random, std::byte* actions);

// The logarithm of the probability, or of the density, with which DrawActions draws one action.
double LogProbOfDraw(const ActionSpace& space, const std::byte* action);

// Refuses a policy's actions if one is NaN or infinite.
Status CheckFinite(const ActionSpace& space, int64_t envs, const std::byte* actions);

}  // namespace forebay
