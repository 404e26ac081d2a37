#pragma once

#include <cstdint>
#include <string>

// A simulated CUDA runtime with two devices, as awkward as CUDA's guarantees allow:
// - Queued work runs only when something waits for it, and only that stream's, up to that point.
//   A missing wait, or a buffer reused early, therefore gives wrong bytes every time. Asking after
//   an event, from any process, is first answered with "not ready", and then counts as waiting.
// - New device and pinned memory is filled with kPoison, as is exported memory once it is freed.
// - Device memory is unmapped except during a copy or a kernel on its device, so a host read or
//   a kernel on the other device crashes.
// - A launch on a stream of another device than the current one fails, as does a record of
//   another device's event, and a copy that overruns an allocation.
// - A process cannot open its own IPC handles, nor memory from another GPU than the current one.
// It cannot show speed, a race between the threads of one kernel, or a kernel's use of host memory
// that is not pinned.
//
// For other processes, three variables are read at the first call: CUDA_SIM_FAULT is passed to
// Inject, CUDA_SIM_FIRST_GPU says which of the machine's GPUs is numbered 0, and CUDA_SIM_COUNTS
// names a file in which the process keeps its Counts.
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
  // Copied with an end in host memory of either kind.
  int64_t host_bytes = 0;
  int64_t uploads = 0;
  int64_t downloaded_bytes = 0;
  int64_t device_to_device_copies = 0;
  // Allocations, waits and events that would have broken the capture of a graph.
  int64_t calls_unsafe_in_capture = 0;
  // Open now.
  int64_t imports = 0;
  // A bit for each GPU on which CUDA would have made a context.
  int64_t contexts = 0;
};

// All but `imports` and `contexts`, which are the later one's.
Counts operator-(Counts later, const Counts& earlier);

Counts GetCounts();
// Another process's, from its CUDA_SIM_COUNTS.
Counts ReadCounts(const std::string& path);
// How often this thread has asked after an event that was not done. Asking again and again is
// waiting too.
int64_t RefusalsOnThisThread();

// The GPU that holds the address, or -1.
int DeviceOf(const void* address);

// "CALL ERROR [SKIP]": after SKIP more calls that succeed, such as of cudaMalloc, all fail with
// that number until the next Inject. The call "kernel" fails as it runs. Errors 700 to 719 are
// sticky. An empty text ends a fault that is not.
void Inject(const std::string& fault);

}  // namespace cuda_sim
