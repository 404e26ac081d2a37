#pragma once

#include <memory>
#include <vector>

#include "core/random.h"
#include "worker/policy.h"

namespace forebay {

struct StepperOptions {
  EnvFactory env;
  // Null for random actions.
  PolicyFactory policy;
  int64_t envs = 1;
  uint64_t root_seed = 0;
  int worker_index = 0;
  int incarnation = 0;
};

// Steps an env under a policy, and records the frames. Not thread-safe.
class Stepper {
 public:
  static StatusOr<std::unique_ptr<Stepper>> Create(const StepperOptions& options);

  // Of the frames it records.
  const SchemaPtr& schema() const { return schema_; }
  int64_t envs() const { return envs_; }

  Status Load(const PolicyWeights& weights);
  // The next step begins a new episode in every env.
  void AbandonEpisodes();

  struct Step {
    int64_t policy_version;
    // Whether it was the first, or the first after AbandonEpisodes.
    bool after_reset;
  };
  // Writes row `step` of `frames`, which has the schema and the shape [steps, envs]. With
  // `at_random` the policy still runs, and only its action is replaced.
  StatusOr<Step> Advance(const Batch& frames, int64_t step, bool at_random);

 private:
  explicit Stepper(const StepperOptions& options);
  Status Prepare();
  void DrawRandomActions(std::byte* actions);

  const int64_t envs_;
  std::unique_ptr<Env> env_;
  std::unique_ptr<Policy> policy_;
  Random random_;
  int64_t policy_version_ = 0;
  SchemaPtr schema_;

  // Positions in the schema.
  std::vector<size_t> observation_at_, next_observation_at_, extra_at_;
  size_t action_at_ = 0, reward_at_ = 0, terminated_at_ = 0, truncated_at_ = 0;

  // What each env sees now, and which envs have ended. Those are reset at the start of the next
  // step, so that a reset that hangs or fails does not take the finished step with it.
  Batch current_;
  std::vector<std::byte*> current_arrays_;
  std::unique_ptr<bool[]> ended_;
  bool any_ended_ = false;
  bool abandoned_ = false;
  std::vector<std::byte*> next_arrays_, extra_arrays_;
};

}  // namespace forebay
