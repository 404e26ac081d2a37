#pragma once

#include <functional>

#include "server/catalog.h"
#include "server/checkpoint/file.h"

namespace forebay::server {

struct SaveOptions {
  // Runs a function under the daemon's lock. Calls go on between one and the next.
  std::function<void(const std::function<void()>&)> locked;
  // As checkpoint_buffer.
  int64_t buffer_bytes = 64 << 20;
  // Seconds since 1970.
  double time = 0;
  // Asked between pieces. True ends it with kCancelled.
  std::function<bool()> cancelled = [] { return false; };
  // Called between pieces while tables are being sampled, to leave them the processor and the lock
  // for that long.
  std::function<void(Duration)> rest = [](Duration) {};
  // As in the file's name.
  int64_t number = 0;
};

// Writes the catalog, as it is at the first call of `locked`, to an empty file, and does not wait
// for the disk at the end. Only one may run at a time. Returns the file's size.
StatusOr<int64_t> SaveCheckpoint(Catalog& catalog, const SaveOptions& options, const File& file);

}  // namespace forebay::server
