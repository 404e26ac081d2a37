#include "server/runtime/available_memory.h"

#include <map>

#include "tests/support/testing.h"

namespace forebay::server {
namespace {

// `limits` are the contents of files under /sys/fs/cgroup.
int64_t MemoryUnder(const std::string& membership,
                    const std::map<std::string, std::string>& limits) {
  const TempFolder root;
  const auto write = [&](const std::filesystem::path& file, const std::string& content) {
    std::filesystem::create_directories(root.Path(file.parent_path()));
    root.Write(file, content + "\n");
  };
  write("proc/self/cgroup", membership);
  for (const auto& [file, limit] : limits) write("sys/fs/cgroup/" + file, limit);
  return AvailableMemory(root.Path(""));
}

TEST(AvailableMemory, IsThatOfASlurmJobUnderCgroupV1) {
  const std::string unlimited = "9223372036854771712";
  EXPECT_EQ(MemoryUnder("5:cpu,cpuacct:/other\n4:memory:/slurm/uid_7/job_9/step_0\n0::/",
                        {{"memory/memory.limit_in_bytes", unlimited},
                         {"memory/other/memory.limit_in_bytes", "1"},
                         {"memory/slurm/uid_7/job_9/memory.limit_in_bytes", "4096"},
                         {"memory/slurm/uid_7/job_9/step_0/memory.limit_in_bytes", unlimited}}),
            4096);
}

TEST(AvailableMemory, IsThatOfAContainerWhoseOwnGroupIsMounted) {
  EXPECT_EQ(MemoryUnder("4:memory:/docker/abc", {{"memory/memory.limit_in_bytes", "4096"}}), 4096);
  EXPECT_EQ(MemoryUnder("0::/", {{"memory.max", "4096"}}), 4096);
}

TEST(AvailableMemory, IsTheSmallestOnTheWayToTheGroupOrElseTheMachines) {
  EXPECT_EQ(MemoryUnder("0::/a/b:c/d", {{"a/memory.max", "8192"},
                                        {"a/b:c/memory.max", "4096"},
                                        {"a/b:c/d/memory.max", "max"}}),
            4096);
  EXPECT_EQ(MemoryUnder("0::/a", {{"a/memory.max", "max"}}),
            sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace
}  // namespace forebay::server
