#include "server/memory_budget.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/util/text.h"

namespace forebay::server {

int64_t AvailableMemory(const std::filesystem::path& root) {
  int64_t smallest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  // A group is bound by its ancestors' limits too. In a container, the mount's top may be the
  // group.
  const auto consider = [&](std::filesystem::path folder, const std::filesystem::path& group,
                            const char* file) {
    const auto read = [&] {
      // A missing file and the word "max" both fail to read as a number.
      if (int64_t limit = 0; std::ifstream(folder / file) >> limit)
        smallest = std::min(smallest, limit);
    };
    read();
    for (const auto& part : group.relative_path()) {
      folder /= part;
      read();
    }
  };
  // Each line is "ID:CONTROLLERS:GROUP", and that of cgroup v2 names no controllers.
  std::ifstream membership(root / "proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) consider(root / "sys/fs/cgroup", fields[2], "memory.max");
    if (absl::StrContains("," + fields[1] + ",", ",memory,"))
      consider(root / "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes");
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
