// Allocations and copies.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/support/cuda_sim/runtime.h"

namespace cuda_sim {
namespace {

cudaError_t Allocate(void** memory, size_t bytes, int device) {
  const Locked runtime;
  CUDA_SIM_TRY(runtime->AdmitUnsafe(device == kPinned ? "cudaHostAlloc" : "cudaMalloc"));
  if (runtime->BytesOn(device) + bytes > kDeviceBytes) return Fail(cudaErrorMemoryAllocation);
  Allocation allocation = {nullptr, bytes, device};
  *memory = allocation.start = Reserve(allocation);
  if (*memory == nullptr) return Fail(cudaErrorMemoryAllocation);
  mprotect(*memory, allocation.mapped_bytes(), PROT_READ | PROT_WRITE);
  std::memset(*memory, kPoison, bytes);
  allocation.Expose(false);
  runtime->allocations[allocation.start] = allocation;
  ++(device == kPinned ? runtime->counts.pinned_allocations : runtime->counts.device_allocations);
  return cudaSuccess;
}

// CUDA may wait for queued work here, but does not promise to. So work on freed memory crashes.
cudaError_t Free(void* memory, bool pinned, bool imported) {
  const Locked runtime;
  CUDA_SIM_TRY(runtime->AdmitUnsafe("cudaFree"));
  const Allocation* const found = runtime->Find(memory);
  if (found == nullptr || found->start != memory || (found->device == kPinned) != pinned ||
      found->imported != imported) {
    return Fail(cudaErrorInvalidValue);
  }
  if (found->fd >= 0) {
    found->Expose(true);
    std::memset(memory, kPoison, found->bytes);
    close(found->fd);
  }
  if (imported) --runtime->counts.imports;
  munmap(memory, found->mapped_bytes() + kPage);
  runtime->allocations.erase(static_cast<char*>(memory));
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

}  // namespace

void Allocation::Expose(bool exposed) const {
  if (device != kPinned)
    mprotect(start, mapped_bytes(), exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

char* Reserve(const Allocation& allocation) {
  void* const start = mmap(nullptr, allocation.mapped_bytes() + kPage, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<char*>(start);
}

Allocation* Runtime::Find(const void* address) {
  auto after = allocations.upper_bound(static_cast<const char*>(address));
  if (after == allocations.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return address < allocation.start + allocation.bytes ? &allocation : nullptr;
}

size_t Runtime::BytesOn(int device) const {
  size_t bytes = 0;
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device == device && !allocation.imported) bytes += allocation.bytes;
  }
  return bytes;
}

int DeviceOf(const void* address) {
  const Locked runtime;
  const Allocation* allocation = runtime->Find(address);
  return allocation == nullptr ? -1 : allocation->device;
}

}  // namespace cuda_sim

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = cuda_sim::kDeviceBytes;
  *free = *total - cuda_sim::Locked()->BytesOn(cuda_sim::current_device);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return cuda_sim::Allocate(memory, bytes, cuda_sim::current_device);
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return cuda_sim::Allocate(memory, bytes, cuda_sim::kPinned);
}

cudaError_t cudaFree(void* memory) { return cuda_sim::Free(memory, false, false); }
cudaError_t cudaFreeHost(void* memory) { return cuda_sim::Free(memory, true, false); }
cudaError_t cudaIpcCloseMemHandle(void* memory) { return cuda_sim::Free(memory, false, true); }

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaMemcpyAsync"));
  bool through_host = false;
  for (const void* end : {static_cast<const void*>(target), source}) {
    const cuda_sim::Allocation* allocation = runtime->Find(end);
    through_host = through_host || allocation == nullptr || allocation->device == cuda_sim::kPinned;
    if (allocation == nullptr) {
      ++runtime->counts.pageable_copies;
    } else if (static_cast<const char*>(end) + bytes > allocation->start + allocation->bytes) {
      return cuda_sim::Fail(cudaErrorInvalidValue);
    }
  }
  if (through_host) {
    runtime->counts.host_bytes += static_cast<int64_t>(bytes);
    const cuda_sim::Allocation* const to = runtime->Find(target);
    if (to != nullptr && to->device != cuda_sim::kPinned) {
      ++runtime->counts.uploads;
    } else {
      runtime->counts.downloaded_bytes += static_cast<int64_t>(bytes);
    }
  } else {
    ++runtime->counts.device_to_device_copies;
  }
  cuda_sim::QueueOf(stream)->work.emplace_back([=] { cuda_sim::CopyNow(target, source, bytes); });
  return cudaSuccess;
}
