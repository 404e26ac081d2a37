#pragma once

#include <memory>
#include <span>

#include "core/device/device.h"
#include "core/device/gather.h"

namespace forebay {

// A point in a stream's work. It may outlive the stream.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks until the work before that point is done.
  virtual Status Wait() = 0;
  virtual StatusOr<bool> Done() = 0;
};

// Columns that share a plan. Both spans are on the host.
struct GatherStep {
  std::span<const GatherColumn> columns;
  std::span<const int64_t> plan;
};

// Work on one device, done in the order given. On a GPU, calls return before it is done and the
// caller keeps the memory alive until then; on the host they do it at once. Not thread-safe.
class Stream {
 public:
  static StatusOr<std::unique_ptr<Stream>> Create(Device device);
  // For casts: one a thread and GPU, so that no caller waits for another's copies.
  static StatusOr<Stream*> OfThisThread(Device gpu);
  // Waits for the work that is left.
  virtual ~Stream() = default;

  // On a GPU, each end is device memory or pinned.
  virtual Status Copy(std::byte* target, const std::byte* source, int64_t bytes) = 0;

  // Carries out all steps in one launch, and so in no order. Their rows are on this device, or
  // pinned, and the steps themselves may be reused at once. A full GPU does not fail it.
  virtual Status GatherAll(std::span<const GatherStep> steps) = 0;
  Status Gather(std::span<const GatherColumn> columns, std::span<const int64_t> plan) {
    const GatherStep step = {columns, plan};
    return GatherAll({&step, 1});
  }

  // Keeps `owner` alive until the work given so far is done. Only a few are kept at a time: past
  // that it blocks until the oldest is done, which bounds the staging memory of a fast producer.
  virtual Status Hold(std::shared_ptr<const void> owner) = 0;

  virtual StatusOr<std::unique_ptr<Event>> Record() = 0;
  // Moves an event of this device to here.
  virtual Status RecordAgain(Event& event) = 0;
  // Later work waits for an event of any GPU. The caller does not.
  virtual Status Follow(Event& event) = 0;

  // Blocks for this stream only.
  virtual Status Synchronize() = 0;
};

// Runs the gather kernel on a GPU and waits for it. That shows whether this build has code for the
// card, and loads the kernel, which takes memory.
Status TryKernel(Device gpu);

}  // namespace forebay
