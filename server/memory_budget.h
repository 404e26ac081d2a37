#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "core/status.h"

namespace forebay::server {

// The smaller of the machine's memory and this process's cgroup limit, in bytes.
int64_t AvailableMemory();

// Counts the host memory promised to tables. Pages are only touched as a table fills, so without
// it a table that is too large would get the daemon killed hours later. Not thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  // Given back when it is destroyed, which is before the budget is.
  using Share = std::shared_ptr<const void>;

  // `what` needs them, for the error.
  StatusOr<Share> Take(std::string_view what, double bytes);

 private:
  const int64_t limit_;
  int64_t taken_ = 0;
};

}  // namespace forebay::server
