#pragma once

#include <cstdint>

#include "core/status.h"

namespace forebay::server {

// The smaller of the machine's memory and this process's cgroup limit, in bytes.
int64_t AvailableMemory();

// Counts the host memory promised to tables. Pages are only touched as a table fills, so without
// it a table that is too large would get the daemon killed hours later. Not thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  Status Take(int64_t rows, int64_t row_bytes);
  void Return(int64_t bytes) { taken_ -= bytes; }

 private:
  const int64_t limit_;
  int64_t taken_ = 0;
};

}  // namespace forebay::server
