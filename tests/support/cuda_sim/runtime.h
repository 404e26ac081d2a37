#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>

#include "tests/support/cuda_sim/cuda_sim.h"

// The state that the simulator's files share. One lock guards all of it.
namespace cuda_sim {

inline constexpr int kDevices = 2;
inline constexpr int kPinned = -1;
inline constexpr size_t kPage = 4096;

struct Allocation {
  size_t mapped_bytes() const { return (bytes + kPage - 1) / kPage * kPage; }
  void Expose(bool exposed) const;

  char* start;
  size_t bytes;
  // Or kPinned.
  int device;
  // Of the file behind it, once it is exported.
  int fd = -1;
  bool imported = false;
};

struct Queue {
  int64_t end() const { return done + static_cast<int64_t>(work.size()); }
  // Stops at a sticky error.
  void RunUntil(int64_t position);

  int device = 0;
  std::deque<std::function<void()>> work;
  int64_t done = 0;
  // Its end when it was last found not ready.
  int64_t asked_at = 0;
  bool capturing = false;
  bool stalled = false;
};

// What other processes see of an exported event. Records are numbered.
struct EventNotice {
  std::atomic<uint32_t> recorded;
  std::atomic<uint32_t> completed;
  std::atomic<bool> wanted;
  std::atomic<bool> destroyed;
};

Counts& MakeCounts();

struct Runtime {
  Allocation* Find(const void* address);
  size_t BytesOn(int device) const;
  // The error that the call is to fail with, if any.
  cudaError_t Admit(std::string_view call);
  // The same for a call that must not be made during a capture.
  cudaError_t AdmitUnsafe(std::string_view call);
  void SetFault(const std::string& text);

  std::mutex mutex;
  std::map<const char*, Allocation> allocations;
  std::set<std::shared_ptr<Queue>> queues;
  std::set<cudaEvent_t> exported_events;
  Counts& counts = MakeCounts();
  int first_gpu = 0;
  struct {
    std::string call;
    int error = 0;
    int skip = 0;
  } fault;
  cudaError_t sticky = cudaSuccess;
};

// The runtime, locked for as long as this lives.
class Locked {
 public:
  Runtime* operator->() const { return &Get(); }
  // For work on a queue, which runs under the lock.
  static Runtime& Get();

 private:
  std::lock_guard<std::mutex> lock_{Get().mutex};
};

inline thread_local int current_device = 0;
inline thread_local int64_t refusals = 0;

// Keeps the error for cudaGetLastError.
cudaError_t Fail(cudaError_t error);

// Reserves addresses, and a page after them that stays unmapped to catch overruns.
char* Reserve(const Allocation& allocation);
// A stream's handle, or one of the current device's default streams, which are one here.
const std::shared_ptr<Queue>& QueueOf(cudaStream_t stream);
// Asks the exporter to run its work, if the event is not done.
cudaError_t QueryImported(cudaEvent_t event);

}  // namespace cuda_sim

struct SimulatedStream {
  std::shared_ptr<cuda_sim::Queue> queue;
};

struct SimulatedEvent {
  int device;
  bool interprocess = false;
  // Null until it is recorded, and then it counts as complete.
  std::shared_ptr<cuda_sim::Queue> queue;
  int64_t position = 0;
  // Set if it is exported or imported.
  cuda_sim::EventNotice* notice = nullptr;
  // The exporter's notices, if it is imported.
  std::shared_ptr<void> board;
};

#define CUDA_SIM_TRY(expression)                                                       \
  do {                                                                                 \
    if (const cudaError_t failed = (expression); failed != cudaSuccess) return failed; \
  } while (false)
