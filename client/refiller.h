#pragma once

#include <deque>
#include <optional>

#include "absl/functional/function_ref.h"
#include "core/batch.h"
#include "core/net/wait.h"
#include "core/util/mutex.h"

namespace forebay {

// Copies samples into a caller's `out`, in the order of its stream. It keeps each until that copy
// is done, which also bounds how far the caller's host can run ahead of its GPU. Destroying it
// waits for those copies. Thread-safe. Not for users.
class Refiller {
 public:
  using Draw = absl::FunctionRef<StatusOr<std::optional<Batch>>(const Wait&)>;

  // Copies what `draw` gives within the rest of the wait. Returns `out`, or nothing if `draw` does.
  StatusOr<std::optional<Batch>> Refill(const Batch& out, ForeignStream stream, const Wait& wait,
                                        Draw draw);

 private:
  // Comes before the draw, so that a refusal loses nothing. It blocks only while several copies are
  // still queued, and so never leaves the GPU without work.
  Status Prepare(const Batch& out, ForeignStream stream, const Wait& wait);

  Mutex mutex_;
  // Oldest first.
  std::deque<Batch> copies_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay
