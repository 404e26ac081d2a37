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

  // What it returns beside the action.
  virtual std::vector<Column> extras() const = 0;
  // Called between steps.
  virtual Status Load(const PolicyWeights& weights) = 0;
  virtual Status Act(Arrays observations, std::byte* actions, Arrays extras) = 0;
};

struct PolicyContext {
  const EnvSpec& env;
  int64_t envs = 1;
  // This worker's own, for drawing actions.
  uint64_t seed = 0;
  // The same in every worker with one root seed, for the initial weights.
  uint64_t shared_seed = 0;
};

using PolicyFactory = std::function<StatusOr<std::unique_ptr<Policy>>(const PolicyContext&)>;

}  // namespace forebay
