#pragma once

#include <optional>
#include <vector>

#include "worker/policies/dense.h"
#include "worker/policy.h"

namespace forebay {

enum class Head { kGreedy, kCategorical, kGaussian, kTanhGaussian };

inline const std::map<std::string, Head> kHeads = {{"greedy", Head::kGreedy},
                                                   {"categorical", Head::kCategorical},
                                                   {"gaussian", Head::kGaussian},
                                                   {"tanh-gaussian", Head::kTanhGaussian}};
inline const std::map<std::string, Activation> kActivations = {{"tanh", Activation::kTanh},
                                                               {"relu", Activation::kRelu}};

struct MlpOptions {
  // Unset: greedy for discrete actions, Gaussian for continuous ones.
  std::optional<Head> head;
  Activation activation = Activation::kTanh;
  // Of the initial weights. Published ones bring their own sizes.
  std::vector<int64_t> hidden = {64, 64};
};

// The built-in policy. It reads the observation's parts flattened, in the env's order, and returns
// "action_log_prob" beside the action. The greedy head reads the published number "epsilon". A
// Gaussian head takes its log standard deviations from a tensor "log_std", or else from the second
// half of the outputs.
PolicyFactory MlpPolicyFactory(MlpOptions options);

}  // namespace forebay
