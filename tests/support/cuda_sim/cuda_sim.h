#pragma once

#include <cstdint>

// A simulated CUDA runtime with two devices, as awkward as CUDA's guarantees allow:
// - Queued work runs only when something waits for it, and only that stream's, up to that point.
//   A missing wait, or a buffer reused early, therefore gives wrong bytes every time.
// - New device and pinned memory is filled with kPoison.
// - Device memory is unmapped except during a copy or a kernel on its device, so a host read or
//   a kernel on the other device crashes.
// - A launch on a stream of another device than the current one fails, as does a record of
//   another device's event, and a copy that overruns an allocation.
// It cannot show speed, or a race between the threads of one kernel.
namespace cuda_sim {

inline constexpr unsigned char kPoison = 0xA5;
inline constexpr int64_t kDeviceBytes = int64_t{1} << 30;

// Since the process began.
struct Counts {
  int64_t device_allocations = 0;
  int64_t pinned_allocations = 0;
  // Of streams and events.
  int64_t waits = 0;
  int64_t launches = 0;
  // Copies with an end in ordinary host memory, which real CUDA may make synchronous.
  int64_t pageable_copies = 0;
};

Counts GetCounts();

// The GPU that holds the address, or -1.
int DeviceOf(const void* address);

}  // namespace cuda_sim
