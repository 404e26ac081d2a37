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
  // The UUID of a GPU on which an env may leave its observations.
  std::string gpu;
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
  const std::optional<StepFrames>& frames() const { return frames_; }
  // Those of its columns that stay on the GPU, which are known from the start.
  const std::optional<Batch>& on_gpu() const { return transition_.on_gpu; }

  Status Load(const PolicyWeights& weights);
  Status Explore(bool on) { return policy_ == nullptr ? OkStatus() : policy_->Explore(on); }
  // The next step begins a new episode in every env.
  void AbandonEpisodes() { abandoned_ = true; }

  // With `at_random` the policy still runs, and its action and ActionOutputs are replaced.
  // An env that lacks final observations runs one step ahead of the note and of Record.
  StatusOr<StepNote> Advance(bool at_random);
  // The same for frames that are not recorded, so that none is held back or dropped.
  StatusOr<StepNote> StepEnvs(bool at_random);
  // Copies the step's frames to row `step` of `target`, which has the columns of frames() and the
  // shape [steps, envs].
  Status Record(const StepFrames& target, int64_t step) const;

 private:
  explicit Stepper(const StepperOptions& options);
  Status Prepare(const std::string& gpu);
  Status AllocateTransition(const std::string& gpu);
  Status GatherFrames();
  Status BeginStep(StepNote& note);
  Status ActAndStep(bool at_random);
  Status CheckActions() const;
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
  // Begun by this process, for errors.
  int64_t steps_ = 0;

  // The columns that every worker has, and where they are.
  StepFrames transition_;
  std::vector<std::byte*> observations_, next_observations_, actions_;
  StepResult result_ = {};
  // Takes the place of the rewards for an env that `learns_reward`.
  std::vector<float> unused_rewards_;
  std::optional<StepFrames> frames_;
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
