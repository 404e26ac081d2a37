#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/schema.h"

namespace forebay {

// Either `choices` discrete actions, sent as int64 scalars, or a box of float32 vectors.
struct ActionSpace {
  int64_t choices = 0;
  std::vector<float> low;
  std::vector<float> high;

  bool discrete() const { return choices > 0; }
  int64_t size() const { return discrete() ? choices : static_cast<int64_t>(low.size()); }
};

struct EnvSpec {
  // Named "observation", or "observation/PART" for each part.
  std::vector<Column> observations;
  ActionSpace actions;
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

// A batch of envs, which write straight into the worker's buffers. One thread calls it.
class Env {
 public:
  virtual ~Env() = default;

  virtual const EnvSpec& spec() const = 0;
  // Begins an episode in each env marked in `which`, and writes only those envs' observations.
  virtual Status Reset(const bool* which, Arrays observations) = 0;
  // Steps every env. It never resets one by itself.
  virtual Status Step(const std::byte* actions, const StepResult& result) = 0;
};

struct EnvContext {
  int worker_index = 0;
  // One for each env.
  std::vector<uint64_t> seeds;
};

using EnvFactory = std::function<StatusOr<std::unique_ptr<Env>>(const EnvContext&)>;

}  // namespace forebay
