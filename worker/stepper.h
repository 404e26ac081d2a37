#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/util/random.h"
#include "worker/action_mask.h"
#include "worker/policy.h"
#include "worker/step_delay.h"
#include "worker/step_note.h"
#include "worker/warm_up.h"

namespace forebay {

struct StepperOptions {
  EnvFactory env;
  // Null for random actions.
  PolicyFactory policy;
  // Unset: one env, or as many as a vector env has.
  std::optional<int> num_envs;
  uint64_t root_seed = 0;
  int worker_index = 0;
  int incarnation = 0;
};

// What a worker's env factory is given.
EnvContext EnvContextOf(const StepperOptions& options);

// Steps an env under a policy. Not thread-safe.
class Stepper {
 public:
  static StatusOr<std::unique_ptr<Stepper>> Create(const StepperOptions& options);

  const EnvSpec& spec() const { return env_->spec(); }
  // Unset for one env with no env axis.
  std::optional<int> num_envs() const { return num_envs_; }
  int64_t envs() const { return num_envs_.value_or(1); }
  // The frames of the last step, of shape [envs], which each Advance writes over. Empty until the
  // first if the env or the policy learns its columns only then.
  const std::optional<Batch>& frames() const { return frames_; }

  Status Load(const PolicyWeights& weights);
  // The next step begins a new episode in every env.
  void AbandonEpisodes() { abandoned_ = true; }

  // With `at_random` the policy still runs, and its action and ActionOutputs are replaced.
  // An env that lacks final observations runs one step ahead of the note and of Record.
  StatusOr<StepNote> Advance(bool at_random);
  // Copies the step's frames to row `step` of `target`, which has the schema of frames() and the
  // shape [steps, envs].
  void Record(const Batch& target, int64_t step) const;

 private:
  explicit Stepper(const StepperOptions& options);
  Status Prepare();
  Status GatherFrames();
  Status BeginStep(StepNote& note);
  StatusOr<StepNote> StepEnvs(bool at_random);
  Status Act();
  Status ActAtRandom();
  // Keeps to an "action_mask" in the observation, or else in the env's info.
  Status DrawLegalActions();
  Status ApplyMask(const Batch& masks, const std::string& root);
  void RepeatObservation(int64_t env);

  std::optional<int> num_envs_;
  std::unique_ptr<Env> env_;
  std::unique_ptr<Policy> policy_;
  Random random_;
  int64_t policy_version_ = 0;

  // The columns that every worker has, and where they are.
  Batch transition_;
  std::vector<std::byte*> observations_, next_observations_, actions_;
  StepResult result_ = {};
  std::optional<Batch> frames_;
  bool observes_mask_ = false;
  // Made at the first random step, so that a mask of another form troubles no policy.
  std::optional<ActionMask> mask_;
  // Made at the first random step under a policy.
  std::optional<ActionOutputs> action_outputs_;
  // Of each env's random action. Empty unless the policy has a column for it.
  std::vector<double> log_probs_;
  StepDelay delay_;

  // An env that has ended is reset at the start of the next step, so that a reset that hangs or
  // fails does not take the finished step with it.
  std::unique_ptr<bool[]> ended_, starting_, resetting_;
  bool abandoned_ = true;
};

}  // namespace forebay
