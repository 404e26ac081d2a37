#include "server/memory_budget.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "core/text.h"

namespace forebay::server {

int64_t AvailableMemory() {
  int64_t smallest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const auto consider = [&smallest](const std::filesystem::path& file) {
    // A missing file and the word "max" both fail to read as a number.
    if (int64_t limit = 0; std::ifstream(file) >> limit) smallest = std::min(smallest, limit);
  };
  consider("/sys/fs/cgroup/memory/memory.limit_in_bytes");
  std::filesystem::path group = "/sys/fs/cgroup";
  consider(group / "memory.max");
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const auto& part : std::filesystem::path(line.substr(4))) {
      group /= part;
      consider(group / "memory.max");
    }
  }
  return smallest;
}

Status MemoryBudget::Take(int64_t rows, int64_t row_bytes) {
  const double needed = static_cast<double>(rows) * static_cast<double>(row_bytes);
  const int64_t left = limit_ - taken_;
  if (needed > static_cast<double>(left)) {
    return Error(StatusCode::kResourceExhausted,
                 "{} frames of {} bytes need {:.0f} bytes ({}), and memory_limit allows {} more "
                 "({}); lower capacity or raise memory_limit",
                 rows, row_bytes, needed, FormatBytes(needed), left,
                 FormatBytes(static_cast<double>(left)));
  }
  taken_ += rows * row_bytes;
  return OkStatus();
}

}  // namespace forebay::server
