#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/batch.h"
#include "worker/actions.h"
#include "worker/step_frames.h"

namespace forebay {

struct EnvSpec {
  // Named "observation", or "observation/PART" for each part.
  std::vector<Column> observations;
  std::vector<ActionSpace> actions;
  // Set by a vector env, which brings its own number of envs.
  std::optional<int> envs;
  // Set if an env that has ended cannot be reset alone. It spends its next step on that instead,
  // ignoring the action, and Reset is only ever asked for all envs.
  bool resets_on_next_step = false;
  // Set if a step that ends an episode does not give the final observation. A terminated frame then
  // repeats its observation, and a truncated one is dropped. Never with `resets_on_next_step`.
  bool lacks_final_observations = false;
  // Set if the reward may be a vector. It then comes from Rewards, and not through Step.
  bool learns_reward = false;
  // Set by an env of tensors, which hands observations to its policy, and takes actions from it, on
  // their own device. The arrays that Reset and Step are given then mean nothing: each Step fills
  // every column of the batches that Attach was given.
  bool writes_frames = false;
  // Of such an env, if it can write its observations to a batch on that GPU.
  std::optional<Device> gpu;
};

// One array for each of a list of columns, each with a leading env axis.
using Arrays = std::span<std::byte* const>;

struct StepResult {
  // At an episode's end, its true final observation.
  Arrays observations;
  float* rewards;
  bool* terminated;
  bool* truncated;
};

// The "action_mask" of the envs' latest infos.
struct InfoMask {
  // Of shape [envs], and named "action_mask" or "action_mask/PART". Always the same buffers.
  Batch columns;
  // Whether the user asked for it. If not, a mask that does not fit the actions is ignored.
  bool required = false;
};

// A batch of envs, which write straight into the worker's buffers. One thread calls it.
class Env {
 public:
  virtual ~Env() = default;

  virtual const EnvSpec& spec() const = 0;
  // Begins an episode in each env marked in `which`, and writes only those envs' observations.
  virtual Status Reset(const bool* which, Arrays observations) = 0;
  // The next Reset gives up every episode. Where an episode is one life, it begins a new game.
  virtual void AbandonEpisodes() {}
  // Steps every env. It never resets one by itself.
  virtual Status Step(Arrays actions, const StepResult& result) = 0;

  // More columns, of shape [envs], which every Step fills anew. Empty if it takes the first Step to
  // learn what they are.
  virtual std::optional<Batch> Infos() const { return Batch(); }
  // As Infos, with the one column "next/reward". Only with `learns_reward`.
  virtual std::optional<Batch> Rewards() const { return Batch(); }
  // The published numbers, between steps.
  virtual Status SetParams(const std::map<std::string, double>& /*params*/) { return OkStatus(); }

  // Both only with `writes_frames`. The batches have the shape [envs].
  virtual Status Attach(const StepFrames& /*frames*/) { return OkStatus(); }
  // Brings the observations, and the policy's outputs so far, to the host. The next Step takes its
  // actions from there.
  virtual Status Download() { return OkStatus(); }

  // For the next Step. Asked for only before a step of random actions.
  virtual StatusOr<std::optional<InfoMask>> Mask() { return std::optional<InfoMask>(); }
  // The env's own score for the episode that the last Step ended, if it keeps one.
  virtual std::optional<double> Score(int64_t /*env*/) const { return std::nullopt; }
};

struct EnvContext {
  int worker_index = 0;
  // Asked for. A vector env may have another number.
  int64_t envs = 1;
  // This worker's own.
  uint64_t seed = 0;

  uint64_t SeedOf(int64_t env) const { return MixSeed(seed, {static_cast<uint64_t>(env)}); }
};

using EnvFactory = std::function<StatusOr<std::unique_ptr<Env>>(const EnvContext&)>;

}  // namespace forebay
