#pragma once

#include "tests/support/testing.h"

// For tests that run on the host, on the simulated runtime and on real GPUs alike.
namespace forebay {

// Skips where the device is missing.
class DeviceTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const StatusOr<Device> parsed = Device::Parse(GetParam());
    if (!parsed.ok()) GTEST_SKIP() << MessageOf(parsed.status());
    device = *parsed;
  }

  Device device;
};

inline const auto kEveryDevice = ::testing::Values("cpu:1", "cuda", "cuda:1");

inline std::string DeviceTestName(const ::testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::erase(name, ':');
  return name;
}

// Of device and pinned memory, by this process so far.
inline int64_t Allocations() {
  int64_t total = 0;
  for (const MemoryUse& use : AcceleratorMemoryUse()) total += use.allocations;
  return total;
}

}  // namespace forebay
