#pragma once

#include "absl/functional/function_ref.h"
#include "core/batch.h"
#include "core/device/stream.h"
#include "core/net/wait.h"

// Waits for a GPU by asking. Unlike CUDA's own waits, these can be given up on, and they sleep in
// place of spinning. Not for users.
namespace forebay {

// Asks `done` until it holds. `check` is called ten times a second, and its error ends the wait.
Status Poll(absl::FunctionRef<StatusOr<bool>()> done, absl::FunctionRef<Status()> check);

Status GpuTimeout();
// As Batch::Wait.
Status AwaitArrival(const Batch& batch, const Wait& wait);
// As Stream::Synchronize, for a stream with little to do.
Status AwaitIdle(Stream& stream);

}  // namespace forebay
