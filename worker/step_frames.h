#pragma once

#include <optional>

#include "core/batch.h"

namespace forebay {

// The columns of some steps. Those of a tensor env's observations may stay on its GPU.
struct StepFrames {
  // Uninitialised, with the columns and devices of these.
  StatusOr<StepFrames> AllocateLike(const Shape& shape) const;
  StatusOr<SchemaPtr> WholeSchema() const;
  // Copies them to the rows of `target` from `first_row` on, and waits for that.
  Status CopyTo(const StepFrames& target, int64_t first_row) const;

  Batch on_host;
  std::optional<Batch> on_gpu;
};

}  // namespace forebay
