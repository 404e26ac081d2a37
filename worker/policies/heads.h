#pragma once

#include <span>

#include "core/util/random.h"
#include "worker/env.h"

// Each turns a network's outputs for one env into an action, and returns the action's
// log-probability (or log-density).
namespace forebay {

// The first of the largest values or, with probability epsilon, any action.
float DrawGreedy(std::span<const float> values, double epsilon, Random& random, int64_t& action);

float DrawCategorical(std::span<const float> logits, Random& random, int64_t& action);

// With `squash_into`, the draw goes through tanh and is scaled to those bounds, and the density is
// that of the result.
float DrawGaussian(std::span<const float> means, const float* log_stds,
                   const ActionSpace* squash_into, Random& random, float* action);
// The same with no noise.
void TakeMeans(std::span<const float> means, const ActionSpace* squash_into, float* action);

}  // namespace forebay
