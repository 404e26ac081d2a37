#include "worker/policies/heads.h"

#include <algorithm>

namespace forebay {

float DrawGreedy(std::span<const float> values, double epsilon, Random& random, int64_t& action) {
  const int64_t choices = std::ssize(values);
  const int64_t best = std::max_element(values.begin(), values.end()) - values.begin();
  action = random.Uniform() < epsilon ? random.Below(choices) : best;
  const double by_chance = epsilon / static_cast<double>(choices);
  return std::log(static_cast<float>(action == best ? 1 - epsilon + by_chance : by_chance));
}

float DrawCategorical(std::span<const float> logits, Random& random, int64_t& action) {
  const float largest = *std::max_element(logits.begin(), logits.end());
  // One pass: each action takes the place of the one chosen so far with its share of the mass so
  // far.
  double total = 0;
  for (int64_t i = 0; i < std::ssize(logits); ++i) {
    const double mass = std::exp(logits[i] - largest);
    total += mass;
    action = i == 0 || random.Uniform() * total < mass ? i : action;
  }
  return logits[action] - largest - std::log(static_cast<float>(total));
}

float DrawGaussian(std::span<const float> means, const float* log_stds,
                   const ActionSpace* squash_into, Random& random, float* action) {
  const double log_root_two_pi = 0.5 * std::log(2 * std::numbers::pi);
  double log_density = 0;
  for (size_t i = 0; i < means.size(); ++i) {
    const double log_std = std::clamp(log_stds[i], -20.0F, 2.0F);
    const double noise = random.Normal();
    double value = means[i] + std::exp(log_std) * noise;
    log_density -= 0.5 * noise * noise + log_std + log_root_two_pi;
    if (squash_into != nullptr) {
      const double low = squash_into->low[i];
      const double half_range = (squash_into->high[i] - low) / 2;
      // log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
      const double far = std::abs(value);
      log_density -=
          2 * (std::numbers::ln2 - far - std::log1p(std::exp(-2 * far))) + std::log(half_range);
      value = low + half_range * (std::tanh(value) + 1);
    }
    action[i] = static_cast<float>(value);
  }
  return static_cast<float>(log_density);
}

void TakeMeans(std::span<const float> means, const ActionSpace* squash_into, float* action) {
  for (size_t i = 0; i < means.size(); ++i) {
    action[i] = means[i];
    if (squash_into == nullptr) continue;
    const double low = squash_into->low[i];
    const double half_range = (squash_into->high[i] - low) / 2;
    action[i] = static_cast<float>(low + half_range * (std::tanh(double{means[i]}) + 1));
  }
}

}  // namespace forebay
