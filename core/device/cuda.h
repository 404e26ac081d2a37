#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device/stream.h"

// The seam to CUDA. Each executable links one implementation: cuda_backend.cc, or no_cuda.cc when
// there is no toolkit. All are thread-safe and leave the caller's current device as it was.
namespace forebay::cuda {

// At least one name, or why there is none.
StatusOr<std::vector<std::string>> ListDevices();
StatusOr<int> CurrentDevice();

StatusOr<void*> AllocateOnDevice(int device, size_t bytes);
void FreeOnDevice(int device, void* memory);
StatusOr<void*> AllocatePinned(size_t bytes);
void FreePinned(void* memory);

StatusOr<std::unique_ptr<Stream>> CreateStream(Device device);
// Blocks for the work on another library's stream. 1 and 2 name the two default streams.
Status AwaitForeignStream(int device, uintptr_t stream);

}  // namespace forebay::cuda
