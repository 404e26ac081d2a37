#include "tests/support/cuda_sim/cuda_sim.h"

#include <cuda_runtime.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

namespace cuda_sim {
namespace {

constexpr int kDevices = 2;
constexpr int kPinned = -1;
constexpr size_t kPage = 4096;

struct Allocation {
  char* start;
  size_t bytes;
  // Or kPinned.
  int device;

  size_t mapped_bytes() const { return (bytes + kPage - 1) / kPage * kPage; }
  void Expose(bool exposed) const {
    if (device != kPinned)
      mprotect(start, mapped_bytes(), exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
};

}  // namespace

struct Queue {
  int device = 0;
  std::deque<std::function<void()>> work;
  int64_t done = 0;

  int64_t end() const { return done + static_cast<int64_t>(work.size()); }
  void RunUntil(int64_t position) {
    for (; done < position; ++done) {
      work.front()();
      work.pop_front();
    }
  }
};

namespace {

struct Runtime {
  std::mutex mutex;
  std::map<const char*, Allocation> allocations;
  Counts counts;

  const Allocation* Find(const void* address) const {
    auto after = allocations.upper_bound(static_cast<const char*>(address));
    if (after == allocations.begin()) return nullptr;
    const Allocation& allocation = (--after)->second;
    return address < allocation.start + allocation.bytes ? &allocation : nullptr;
  }

  void ExposeDevice(int device, bool exposed) const {
    for (const auto& [start, allocation] : allocations) {
      if (allocation.device == device) allocation.Expose(exposed);
    }
  }
};

// The runtime, locked for as long as this lives.
class Locked {
 public:
  Runtime* operator->() const { return &Get(); }

  // Never destroyed, since streams end with their threads.
  static Runtime& Get() {
    static auto* const kRuntime = new Runtime;
    return *kRuntime;
  }

 private:
  std::lock_guard<std::mutex> lock_{Get().mutex};
};

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t Fail(cudaError_t error) { return last_error = error; }

cudaError_t Allocate(void** memory, size_t bytes, int device) {
  const Locked runtime;
  size_t used = bytes;
  for (const auto& [start, other] : runtime->allocations)
    used += other.device == device ? other.bytes : 0;
  if (used > kDeviceBytes) return Fail(cudaErrorMemoryAllocation);
  Allocation allocation = {nullptr, bytes, device};
  // The page after it stays unmapped, to catch overruns.
  *memory = mmap(nullptr, allocation.mapped_bytes() + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
                 -1, 0);
  if (*memory == MAP_FAILED) return Fail(cudaErrorMemoryAllocation);
  allocation.start = static_cast<char*>(*memory);
  mprotect(*memory, allocation.mapped_bytes(), PROT_READ | PROT_WRITE);
  std::memset(*memory, kPoison, bytes);
  allocation.Expose(false);
  runtime->allocations[allocation.start] = allocation;
  ++(device == kPinned ? runtime->counts.pinned_allocations : runtime->counts.device_allocations);
  return cudaSuccess;
}

// CUDA may wait for queued work here, but does not promise to. So work on freed memory crashes.
cudaError_t Free(void* memory, bool pinned) {
  const Locked runtime;
  const auto found = runtime->allocations.find(static_cast<char*>(memory));
  if (found == runtime->allocations.end() || (found->second.device == kPinned) != pinned) {
    return Fail(cudaErrorInvalidValue);
  }
  munmap(memory, found->second.mapped_bytes() + kPage);
  runtime->allocations.erase(found);
  return cudaSuccess;
}

void CopyNow(void* target, const void* source, size_t bytes) {
  const auto expose = [&](bool exposed) {
    for (const void* end : {static_cast<const void*>(target), source}) {
      if (const Allocation* allocation = Locked::Get().Find(end)) allocation->Expose(exposed);
    }
  };
  expose(true);
  std::memcpy(target, source, bytes);
  expose(false);
}

// Backwards, so that a kernel that counts on the order of its threads shows it.
void RunGrid(const std::function<void()>& thread, dim3 grid, dim3 block, int device) {
  Locked::Get().ExposeDevice(device, true);
  gridDim = grid;
  blockDim = block;
  for (blockIdx.y = grid.y; blockIdx.y-- > 0;) {
    for (blockIdx.x = grid.x; blockIdx.x-- > 0;) {
      for (threadIdx.x = block.x; threadIdx.x-- > 0;) thread();
    }
  }
  Locked::Get().ExposeDevice(device, false);
}

}  // namespace

Counts GetCounts() { return Locked()->counts; }

int DeviceOf(const void* address) {
  const Locked runtime;
  const Allocation* allocation = runtime->Find(address);
  return allocation == nullptr ? -1 : allocation->device;
}

}  // namespace cuda_sim

struct SimulatedStream {
  std::shared_ptr<cuda_sim::Queue> queue;
};

struct SimulatedEvent {
  int device;
  // Null until it is recorded, and then it counts as complete.
  std::shared_ptr<cuda_sim::Queue> queue;
  int64_t position = 0;
};

using cuda_sim::current_device;
using cuda_sim::Fail;
using cuda_sim::Locked;

cudaError_t cuda_sim::Launch(std::function<void()> thread, dim3 grid, dim3 block,
                             cudaStream_t stream) {
  const Locked runtime;
  const int device = stream->queue->device;
  if (device != current_device) return Fail(cudaErrorInvalidResourceHandle);
  if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || block.x == 0 || block.x > 1024) {
    return Fail(cudaErrorInvalidConfiguration);
  }
  ++runtime->counts.launches;
  stream->queue->work.emplace_back(
      [=, thread = std::move(thread)] { RunGrid(thread, grid, block, device); });
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "the simulator refused the call";
}

cudaError_t cudaGetLastError() { return std::exchange(cuda_sim::last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = cuda_sim::kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  std::snprintf(properties->name, sizeof(properties->name), "Simulated GPU %d", device);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= cuda_sim::kDevices) return Fail(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return cuda_sim::Allocate(memory, bytes, current_device);
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return cuda_sim::Allocate(memory, bytes, cuda_sim::kPinned);
}

cudaError_t cudaFree(void* memory) { return cuda_sim::Free(memory, false); }
cudaError_t cudaFreeHost(void* memory) { return cuda_sim::Free(memory, true); }

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const Locked runtime;
  for (const void* end : {static_cast<const void*>(target), source}) {
    const cuda_sim::Allocation* allocation = runtime->Find(end);
    if (allocation == nullptr) {
      ++runtime->counts.pageable_copies;
    } else if (static_cast<const char*>(end) + bytes > allocation->start + allocation->bytes) {
      return Fail(cudaErrorInvalidValue);
    }
  }
  stream->queue->work.emplace_back([=] { cuda_sim::CopyNow(target, source, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new SimulatedStream{std::make_shared<cuda_sim::Queue>()};
  (*stream)->queue->device = current_device;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Locked runtime;
  ++runtime->counts.waits;
  // Nothing is ever queued on the default streams, whose handles are 0 to 2.
  if (reinterpret_cast<uintptr_t>(stream) > 2) stream->queue->RunUntil(stream->queue->end());
  return cudaSuccess;
}

// As in CUDA it does not wait, and the stream's events can still be waited for.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new SimulatedEvent{current_device};
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Locked runtime;
  if (event->device != stream->queue->device) return Fail(cudaErrorInvalidResourceHandle);
  event->queue = stream->queue;
  event->position = stream->queue->end();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Locked runtime;
  ++runtime->counts.waits;
  if (event->queue != nullptr) event->queue->RunUntil(event->position);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
