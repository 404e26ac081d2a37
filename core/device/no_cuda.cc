#include "core/device/cuda.h"

namespace forebay::cuda {
namespace {

Status NotBuilt() {
  return absl::FailedPreconditionError(
      "this build of Forebay has no CUDA back end; build it again with nvcc on PATH");
}

}  // namespace

StatusOr<std::vector<std::string>> ListDevices() { return NotBuilt(); }
StatusOr<int> CurrentDevice() { return NotBuilt(); }
StatusOr<void*> AllocateOnDevice(int /*device*/, size_t /*bytes*/) { return NotBuilt(); }
void FreeOnDevice(int /*device*/, void* /*memory*/) {}
StatusOr<void*> AllocatePinned(size_t /*bytes*/) { return NotBuilt(); }
void FreePinned(void* /*memory*/) {}
StatusOr<std::unique_ptr<Stream>> CreateStream(Device /*device*/) { return NotBuilt(); }

Status AwaitForeignStream(int /*device*/, uintptr_t /*stream*/) { return NotBuilt(); }

}  // namespace forebay::cuda
