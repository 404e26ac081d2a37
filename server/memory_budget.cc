#include "server/memory_budget.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "core/util/text.h"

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

StatusOr<MemoryBudget::Share> MemoryBudget::Take(std::string_view what, double bytes) {
  const int64_t left = limit_ - taken_;
  if (bytes > static_cast<double>(left)) {
    return Error(
        StatusCode::kResourceExhausted,
        "{} needs {:.0f} bytes ({}), and {} allows {} more ({}); ask for less, or raise {}", what,
        bytes, FormatBytes(bytes), option_, left, FormatBytes(static_cast<double>(left)), option_);
  }
  const auto share = static_cast<int64_t>(bytes);
  taken_ += share;
  return Share(nullptr, [this, share](const void* /*nothing*/) { taken_ -= share; });
}

}  // namespace forebay::server
