#pragma once

#include <algorithm>

#include "core/util/random.h"
#include "tests/support/testing.h"

namespace forebay {

// Envs whose "observation" is a stack of small random images, of shape [stack, 3].
class StackedEnvs {
 public:
  // kApart: no two stacks overlap. kFrozen: the picture seldom changes.
  enum class Kind { kRepeatsFirst, kPadsWithZeros, kPadsWithNoise, kApart, kFrozen };

  StackedEnvs(Kind kind, int64_t envs, int64_t stack, int64_t episode_length)
      : kind_(kind), stack_(stack), episode_length_(episode_length), envs_(envs) {}

  // Of shape [steps, envs]. Env e's episodes last episode_length + e steps.
  Batch Step(int64_t steps) {
    std::vector<uint16_t> before, after;
    Ints ids, counts;
    std::vector<uint8_t> done;
    for (int64_t row = 0; row < steps * std::ssize(envs_); ++row) {
      Env& env = envs_[row % envs_.size()];
      if (env.step == 0) Reset(env);
      before.insert(before.end(), env.pixels.begin(), env.pixels.end());
      for (int64_t i = 0; i < (kind_ == Kind::kApart ? stack_ : 1); ++i)
        Push(env, kind_ != Kind::kFrozen || random_.Below(30) == 0);
      after.insert(after.end(), env.pixels.begin(), env.pixels.end());
      ids.push_back(env.id);
      counts.push_back(env.step);
      env.step = (env.step + 1) % (episode_length_ + row % std::ssize(envs_));
      done.push_back(env.step == 0 ? 1 : 0);
    }
    return Must(
        Batch::FromArrays({steps, std::ssize(envs_)},
                          {Array::Of(column::kObservation, before, {stack_, 3}),
                           Array::Of(column::kNextObservation, after, {stack_, 3}),
                           Array::Of(column::kTrajId, ids), Array::Of(column::kStep, counts),
                           Array::Of(column::kDone, done), Array::Of(column::kReward, counts)}));
  }

 private:
  struct Env {
    std::vector<uint16_t> pixels;
    int64_t id = 0;
    int64_t step = 0;
  };

  // Images differ only in their last two pixels, so a comparison must read to the end.
  void Push(Env& env, bool changes) {
    env.pixels.erase(env.pixels.begin(), env.pixels.begin() + 3);
    if (changes)
      picture_ = {0, static_cast<uint16_t>(random_.Bits()), static_cast<uint16_t>(random_.Bits())};
    env.pixels.insert(env.pixels.end(), picture_.begin(), picture_.end());
  }

  void Reset(Env& env) {
    env = {std::vector<uint16_t>(3 * stack_), next_id_++};
    for (int64_t i = 0; i < (kind_ == Kind::kPadsWithZeros ? 1 : stack_); ++i) {
      Push(env, i == 0 || kind_ == Kind::kPadsWithNoise || kind_ == Kind::kApart);
    }
  }

  const Kind kind_;
  const int64_t stack_;
  const int64_t episode_length_;
  std::vector<Env> envs_;
  Random random_{9};
  std::array<uint16_t, 3> picture_ = {};
  int64_t next_id_ = 0;
};

inline constexpr std::array kStackKinds = {
    StackedEnvs::Kind::kRepeatsFirst, StackedEnvs::Kind::kPadsWithZeros,
    StackedEnvs::Kind::kPadsWithNoise, StackedEnvs::Kind::kApart, StackedEnvs::Kind::kFrozen};

}  // namespace forebay
