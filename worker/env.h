#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/batch.h"
#include "worker/actions.h"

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
