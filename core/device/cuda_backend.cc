#include <cuda_runtime.h>

#include <cstring>
#include <deque>

#include "core/device/cuda.h"
#include "core/device/gather_kernel.h"
#include "core/device/memory.h"

namespace forebay::cuda {
namespace {

Status Check(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return OkStatus();
  // Cleared, so that the host program's own error checks do not find it.
  cudaGetLastError();
  return Error(
      error == cudaErrorMemoryAllocation ? StatusCode::kResourceExhausted : StatusCode::kInternal,
      "{} failed: {} (CUDA error {})", call, cudaGetErrorString(error), static_cast<int>(error));
}

// The current device belongs to the thread, and any thread may call, so each call sets it and
// puts it back.
template <typename Call>
Status OnDevice(int device, const char* name, Call call) {
  FOREBAY_ASSIGN(const int previous, CurrentDevice());
  if (previous == device) return Check(call(), name);
  FOREBAY_TRY(Check(cudaSetDevice(device), "cudaSetDevice"));
  Status status = Check(call(), name);
  status.Update(Check(cudaSetDevice(previous), "cudaSetDevice"));
  return status;
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaEvent_t event) : event_(event) {}
  ~CudaEvent() override { cudaEventDestroy(event_); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  Status Wait() override { return Check(cudaEventSynchronize(event_), "cudaEventSynchronize"); }

 private:
  cudaEvent_t event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(Device device, cudaStream_t stream) : device_(device), stream_(stream) {}
  ~CudaStream() override {
    Synchronize().IgnoreError();
    cudaStreamDestroy(stream_);
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  Status Copy(std::byte* target, const std::byte* source, int64_t bytes) override {
    if (bytes == 0) return OkStatus();
    return OnDevice(device_.index(), "cudaMemcpyAsync", [&] {
      return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_);
    });
  }

  Status Gather(std::span<const GatherColumn> columns, std::span<const int64_t> plan) override {
    if (columns.empty() || plan.empty()) return OkStatus();
    // The columns and the plan go up in one copy.
    const auto bytes = static_cast<int64_t>(columns.size_bytes() + plan.size_bytes());
    auto buffers = std::make_shared<std::pair<Buffer, Buffer>>();
    FOREBAY_ASSIGN(buffers->first, AllocateBuffer(bytes, {.pinned = true}));
    FOREBAY_ASSIGN(buffers->second, AllocateBuffer(bytes, {device_}));
    std::byte* const staged = buffers->first.get();
    std::byte* const uploaded = buffers->second.get();
    std::memcpy(staged, columns.data(), columns.size_bytes());
    std::memcpy(staged + columns.size_bytes(), plan.data(), plan.size_bytes());
    FOREBAY_TRY(Copy(uploaded, staged, bytes));
    Status status = OnDevice(device_.index(), "the gather kernel's launch", [&] {
      return LaunchGather(columns.data(), reinterpret_cast<const GatherColumn*>(uploaded),
                          static_cast<int>(columns.size()),
                          reinterpret_cast<const int64_t*>(uploaded + columns.size_bytes()),
                          static_cast<int64_t>(plan.size()), stream_);
    });
    status.Update(Hold(std::move(buffers)));
    return status;
  }

  Status Hold(std::shared_ptr<const void> owner) override {
    StatusOr<std::unique_ptr<Event>> done = Record();
    // With no event to go by, only an idle stream makes it safe to let go.
    if (!done.ok()) return Synchronize();
    held_.push_back({*std::move(done), std::move(owner)});
    if (held_.size() > kMaxHeld) {
      FOREBAY_TRY(held_.front().done->Wait());
      held_.pop_front();
    }
    return OkStatus();
  }

  StatusOr<std::unique_ptr<Event>> Record() override {
    cudaEvent_t event = nullptr;
    FOREBAY_TRY(OnDevice(device_.index(), "cudaEventCreateWithFlags",
                         [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); }));
    std::unique_ptr<Event> owned = std::make_unique<CudaEvent>(event);
    FOREBAY_TRY(OnDevice(device_.index(), "cudaEventRecord",
                         [&] { return cudaEventRecord(event, stream_); }));
    return owned;
  }

  Status Synchronize() override {
    FOREBAY_TRY(OnDevice(device_.index(), "cudaStreamSynchronize",
                         [&] { return cudaStreamSynchronize(stream_); }));
    held_.clear();
    return OkStatus();
  }

 private:
  static constexpr size_t kMaxHeld = 4;

  struct Held {
    std::unique_ptr<Event> done;
    std::shared_ptr<const void> owner;
  };

  const Device device_;
  cudaStream_t stream_;
  std::deque<Held> held_;
};

Status WhyNoDevice(cudaError_t error) {
  cudaGetLastError();
  // A missing driver and an old one give the same error; only the version tells them apart.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return absl::FailedPreconditionError("no NVIDIA driver is installed");
  if (error == cudaErrorInsufficientDriver) {
    return Error(StatusCode::kFailedPrecondition,
                 "the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}",
                 driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  return Error(StatusCode::kFailedPrecondition, "CUDA finds no GPU: {}", cudaGetErrorString(error));
}

}  // namespace

StatusOr<std::vector<std::string>> ListDevices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess) return WhyNoDevice(error);
  if (count == 0) return WhyNoDevice(cudaErrorNoDevice);
  std::vector<std::string> names;
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties = {};
    FOREBAY_TRY(Check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties"));
    names.emplace_back(properties.name);
  }
  return names;
}

StatusOr<int> CurrentDevice() {
  int device = 0;
  FOREBAY_TRY(Check(cudaGetDevice(&device), "cudaGetDevice"));
  return device;
}

StatusOr<void*> AllocateOnDevice(int device, size_t bytes) {
  void* memory = nullptr;
  FOREBAY_TRY(OnDevice(device, "cudaMalloc", [&] { return cudaMalloc(&memory, bytes); }));
  return memory;
}

void FreeOnDevice(int device, void* memory) {
  OnDevice(device, "cudaFree", [&] { return cudaFree(memory); }).IgnoreError();
}

StatusOr<void*> AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  FOREBAY_TRY(Check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "cudaHostAlloc"));
  return memory;
}

void FreePinned(void* memory) { cudaFreeHost(memory); }

StatusOr<std::unique_ptr<Stream>> CreateStream(Device device) {
  cudaStream_t stream = nullptr;
  // Non-blocking, so that it is not ordered against the host program's default stream.
  FOREBAY_TRY(OnDevice(device.index(), "cudaStreamCreateWithFlags",
                       [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); }));
  return {std::make_unique<CudaStream>(device, stream)};
}

Status AwaitForeignStream(int device, uintptr_t stream) {
  return OnDevice(device, "cudaStreamSynchronize", [&] {
    return cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(stream));  // NOLINT(*-int-to-ptr)
  });
}

}  // namespace forebay::cuda
