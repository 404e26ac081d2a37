#include <future>

#include "bench/ceilings/ceilings.h"
#include "core/util/clock.h"
#include "worker/envs/classic_control.h"
#include "worker/envs/registry.h"
#include "worker/policies/mlp.h"

namespace forebay {
namespace {

constexpr int64_t kEnvs = 64;

// The same env and policy as a worker's, with nothing recorded or sent.
StatusOr<double> BareLoop(double seconds, uint64_t seed) {
  FOREBAY_ASSIGN(const EnvFactory make_env, FindEnv("CartPole-v1"));
  FOREBAY_ASSIGN(const auto env, make_env({.envs = kEnvs, .seed = seed}));
  FOREBAY_ASSIGN(const auto policy,
                 MlpPolicyFactory({Head::kCategorical})({env->spec(), kEnvs, seed, seed}));

  std::array<float, kEnvs * CartPole::kObservationSize> observation;
  std::array<int64_t, kEnvs> action;
  std::array<float, kEnvs> reward;
  std::array<bool, kEnvs> terminated, truncated, ended;
  const std::array observations = {reinterpret_cast<std::byte*>(observation.data())};
  const std::array actions = {reinterpret_cast<std::byte*>(action.data())};
  ended.fill(true);

  const Time start = Clock::now();
  int64_t steps = 0;
  for (; steps % 64 != 0 || Clock::now() < start + FromSeconds(seconds); ++steps) {
    FOREBAY_TRY(env->Reset(ended.data(), observations));
    FOREBAY_TRY(policy->Act(observations, ended.data(), actions));
    FOREBAY_TRY(
        env->Step(actions, {observations, reward.data(), terminated.data(), truncated.data()}));
    for (int64_t i = 0; i < kEnvs; ++i) ended[i] = terminated[i] || truncated[i];
  }
  return static_cast<double>(steps * kEnvs) / ToSeconds(Clock::now() - start);
}

}  // namespace

StatusOr<double> BareLoops(double seconds, int count) {
  std::vector<std::future<StatusOr<double>>> loops(count);
  for (int i = 0; i < count; ++i) loops[i] = std::async(std::launch::async, BareLoop, seconds, i);
  double total = 0;
  for (auto& loop : loops) {
    FOREBAY_ASSIGN(const double rate, loop.get());
    total += rate;
  }
  return total;
}

}  // namespace forebay
