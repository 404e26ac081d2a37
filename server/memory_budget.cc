#include "server/memory_budget.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/util/text.h"

namespace forebay::server {
namespace {

int64_t LimitIn(const std::filesystem::path& file) {
  // A missing file and the word "max" both fail to read as a number.
  int64_t limit = 0;
  return std::ifstream(file) >> limit ? limit : INT64_MAX;
}

// A cgroup is bound by its ancestors' limits too. In a container, `folder`, where the hierarchy is
// mounted, may already be the cgroup's own.
int64_t CgroupLimit(std::filesystem::path folder, const std::filesystem::path& group,
                    const char* file) {
  int64_t smallest = LimitIn(folder / file);
  for (const auto& part : group.relative_path()) {
    folder /= part;
    smallest = std::min(smallest, LimitIn(folder / file));
  }
  return smallest;
}

}  // namespace

int64_t AvailableMemory(const std::filesystem::path& root) {
  int64_t smallest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  // Each line is "ID:CONTROLLERS:GROUP", and that of cgroup v2 names no controllers.
  std::ifstream membership(root / "proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty())
      smallest = std::min(smallest, CgroupLimit(mount, fields[2], "memory.max"));
    if (absl::StrContains("," + fields[1] + ",", ",memory,"))
      smallest =
          std::min(smallest, CgroupLimit(mount / "memory", fields[2], "memory.limit_in_bytes"));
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
