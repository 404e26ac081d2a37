#pragma once

#include <memory>

#include "core/batch.h"

namespace forebay::cli {

// Double DQN on a small ReLU network, trained with Adam on the host. Not thread-safe.
class Dqn {
 public:
  static std::unique_ptr<Dqn> Create(int64_t observation_size, int64_t actions, uint64_t seed);
  virtual ~Dqn() = default;

  // One gradient step on a table's sample.
  virtual Status Learn(const Batch& sample) = 0;

  // As the built-in MLP policy takes them.
  virtual StatusOr<Batch> Weights() const = 0;
};

}  // namespace forebay::cli
