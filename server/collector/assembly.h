#pragma once

#include <optional>
#include <vector>

#include "server/collector/step_queue.h"

namespace forebay::server {

// With B workers of P envs and T steps. Without an env axis P is left out, and both of the
// concatenations join time.
enum class Arrangement {
  kStack,      // [B, P, T]
  kJoinEnvs,   // [B * P, T]
  kJoinTime,   // [P, sum of each worker's steps]
  kOneWorker,  // [P, T]
};

// Builds a trainer's batch, with its mask and cut columns. `parts` holds each worker's labelled
// frames, step by step, if any; at least one has frames. A worker with its own time axis is padded
// to `steps`.
StatusOr<Batch> Assemble(const std::vector<std::optional<Batch>>& parts, EnvLayout layout,
                         Arrangement arrangement, int64_t steps);

// One rank's part of such a batch, of the same shape for all ranks. Envs are dealt out in turn, so
// that a slow worker's padding is spread over the ranks. With too few envs, time is split instead.
StatusOr<Batch> ShareOf(const Batch& batch, int64_t rank, int64_t world_size);

}  // namespace forebay::server
