#pragma once

#include <functional>

#include "server/catalog.h"
#include "server/checkpoint/file.h"

namespace forebay::server {

struct SaveOptions {
  // Called outside all domains after each turn in them, with how long that held calls up.
  std::function<void(Duration)> after_turn = [](Duration) {};
  // As checkpoint_buffer.
  int64_t buffer_bytes = 64 << 20;
  // Seconds since 1970.
  double time = 0;
  // Asked between pieces. True ends it with kCancelled.
  std::function<bool()> cancelled = [] { return false; };
  // Called between pieces while tables are being sampled, to leave them the processor and their
  // domains for that long.
  std::function<void(Duration)> rest = [](Duration) {};
  // As in the file's name.
  int64_t number = 0;
};

// Writes the catalog, as it is at one moment, to an empty file, and does not wait for the disk at
// the end. The caller is in no domain, and only one may run at a time. Returns the file's size.
StatusOr<int64_t> SaveCheckpoint(Catalog& catalog, const SaveOptions& options, const File& file);

}  // namespace forebay::server
