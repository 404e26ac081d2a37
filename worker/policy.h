#pragma once

#include <map>
#include <string>

#include "core/batch.h"
#include "worker/env.h"

namespace forebay {

// A published version. Versions that changed only numbers share their tensors.
struct PolicyWeights {
  int64_t version = 0;
  // Null until tensors are published.
  std::shared_ptr<const Batch> tensors;
  std::map<std::string, double> params;
};

// Chooses actions for a batch of envs. One thread calls it.
class Policy {
 public:
  virtual ~Policy() = default;

  // Called between steps.
  virtual Status Load(const PolicyWeights& weights) = 0;
  // `starting` marks the envs whose observation is the first of an episode.
  virtual Status Act(Arrays observations, const bool* starting, Arrays actions) = 0;
  // Off, it takes the actions that it holds best. It is on at first.
  virtual Status Explore(bool /*on*/) { return OkStatus(); }
  // Whether it deals with an env that `writes_frames` directly, and ignores the arrays of Act.
  virtual bool bypasses_host() const { return false; }
  // What it returns beside the action: columns of shape [envs], which every Act fills anew. Empty
  // if it takes the first Act to learn what they are.
  virtual std::optional<Batch> Extras() const = 0;
};

struct PolicyContext {
  const EnvSpec& env;
  int64_t envs = 1;
  // This worker's own, for drawing actions.
  uint64_t seed = 0;
  // The same in every worker with one root seed, for the initial weights.
  uint64_t shared_seed = 0;
  int worker_index = 0;
};

using PolicyFactory = std::function<StatusOr<std::unique_ptr<Policy>>(const PolicyContext&)>;

}  // namespace forebay
