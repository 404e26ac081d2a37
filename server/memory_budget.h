#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "core/util/status.h"

namespace forebay::server {

// The smaller of the machine's memory and this process's cgroup limits, v1 or v2, in bytes. Tests
// give another `root` for /proc and /sys.
int64_t AvailableMemory(const std::filesystem::path& root = "/");

// Counts the memory promised to tables, or to rings. Pages are only touched as a table fills, so
// without it a table that is too large would get the daemon killed hours later. Not thread-safe.
class MemoryBudget {
 public:
  // `option` is the one that sets the limit.
  explicit MemoryBudget(int64_t limit, const char* option = "memory_limit")
      : limit_(limit), option_(option) {}

  int64_t taken() const { return taken_; }

  // Given back when it is destroyed, which is before the budget is.
  using Share = std::shared_ptr<const void>;

  // `what` needs them, for the error.
  StatusOr<Share> Take(std::string_view what, double bytes);

 private:
  const int64_t limit_;
  const char* const option_;
  int64_t taken_ = 0;
};

}  // namespace forebay::server
