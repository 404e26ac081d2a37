// Streams and events.

#include <cstring>
#include <deque>

#include "core/device/cuda_calls.h"
#include "core/device/kernels.h"

namespace forebay::cuda {
namespace {

Status RecordEvent(int device, cudaStream_t stream, Event& event) {
  return OnDevice(device, "cudaEventRecord",
                  [&] { return cudaEventRecord(CudaEvent::HandleOf(event), stream); });
}

StatusOr<std::unique_ptr<Event>> RecordNewEvent(int device, cudaStream_t stream) {
  FOREBAY_ASSIGN(std::unique_ptr<Event> event, CudaEvent::Create(device));
  FOREBAY_TRY(RecordEvent(device, stream, *event));
  return event;
}

Status FollowEvent(int device, cudaStream_t stream, Event& event) {
  return OnDevice(device, "cudaStreamWaitEvent",
                  [&] { return cudaStreamWaitEvent(stream, CudaEvent::HandleOf(event), 0); });
}

Status CheckNotCapturing(int device, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  FOREBAY_TRY(OnDevice(device, "cudaStreamIsCapturing",
                       [&] { return cudaStreamIsCapturing(stream, &capture); }));
  if (capture == cudaStreamCaptureStatusNone) return OkStatus();
  return absl::FailedPreconditionError(
      "the stream is capturing a CUDA graph, which cannot hold this call; make it between replays");
}

cudaStream_t ToHandle(ForeignStream stream) {
  return reinterpret_cast<cudaStream_t>(stream);  // NOLINT(*-int-to-ptr)
}

class CudaStream final : public Stream {
 public:
  CudaStream(int device, cudaStream_t stream, bool owned)
      : device_(device), stream_(stream), owned_(owned) {}
  ~CudaStream() override {
    if (owned_ || !held_.empty()) Synchronize().IgnoreError();
    if (!owned_) return;
    OnDevice(device_, "cudaStreamDestroy", [&] {
      return cudaStreamDestroy(stream_);
    }).IgnoreError();
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  Status Copy(std::byte* target, const std::byte* source, int64_t bytes) override {
    if (bytes == 0) return OkStatus();
    return OnDevice(device_, "cudaMemcpyAsync", [&] {
      return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_);
    });
  }

  Status GatherAll(std::span<const GatherStep> steps) override {
    size_t count = 0;
    size_t rows = 0;
    for (const auto& [columns, plan] : steps) {
      count += plan.empty() ? 0 : columns.size();
      rows += plan.size();
    }
    if (count == 0) return OkStatus();
    // The columns and the plans go up in one copy.
    const auto bytes = static_cast<int64_t>(count * sizeof(PlannedColumn) + rows * sizeof(int64_t));
    auto buffers = std::make_shared<std::pair<Buffer, Buffer>>();
    // Failing here could lose the frames that a draw has consumed, so either kind of memory will
    // do: the kernel can read pinned memory, and a copy pageable memory, though both are slow.
    StatusOr<Buffer> on_device = AllocateBuffer(bytes, {Device::OfGpu(device_)});
    StatusOr<Buffer> on_host = AllocateBuffer(bytes, {.pinned = true});
    if (!on_host.ok() && on_device.ok()) on_host = AllocateBuffer(bytes, {});
    FOREBAY_ASSIGN(buffers->first, on_host);
    buffers->second = on_device.value_or(buffers->first);
    std::byte* const staged = buffers->first.get();
    std::byte* const uploaded = buffers->second.get();
    auto* const planned = reinterpret_cast<PlannedColumn*>(staged);
    PlannedColumn* next = planned;
    size_t offset = count * sizeof(PlannedColumn);
    for (const auto& [columns, plan] : steps) {
      if (plan.empty()) continue;
      const auto* const its_plan = reinterpret_cast<const int64_t*>(uploaded + offset);
      for (const GatherColumn& column : columns) *next++ = {column, its_plan, std::ssize(plan)};
      std::memcpy(staged + offset, plan.data(), plan.size_bytes());
      offset += plan.size_bytes();
    }
    if (uploaded != staged) FOREBAY_TRY(Copy(uploaded, staged, bytes));
    Status status = OnDevice(device_, "the gather kernel's launch", [&] {
      return LaunchGather(planned, reinterpret_cast<const PlannedColumn*>(uploaded),
                          static_cast<int>(count), stream_);
    });
    status.Update(Hold(std::move(buffers)));
    return status;
  }

  Status Hash(const RowHashing& work) {
    return OnDevice(device_, "the hash kernel's launch", [&] { return LaunchHash(work, stream_); });
  }

  Status Hold(std::shared_ptr<const void> owner) override {
    StatusOr<std::unique_ptr<Event>> done = Record();
    // With no event to go by, only an idle stream makes it safe to let go.
    if (!done.ok()) return Synchronize();
    held_.push_back({*std::move(done), std::move(owner)});
    if (held_.size() > kMaxHeld) {
      Event& oldest = *held_.front().done;
      if (!oldest.Done().value_or(false)) FOREBAY_TRY(oldest.Wait());
      held_.pop_front();
    }
    return OkStatus();
  }

  StatusOr<std::unique_ptr<Event>> Record() override { return RecordNewEvent(device_, stream_); }
  Status RecordAgain(Event& event) override { return RecordEvent(device_, stream_, event); }
  Status Follow(Event& event) override { return FollowEvent(device_, stream_, event); }

  Status Synchronize() override {
    FOREBAY_TRY(
        OnDevice(device_, "cudaStreamSynchronize", [&] { return cudaStreamSynchronize(stream_); }));
    held_.clear();
    return OkStatus();
  }

 private:
  // They are not let go sooner, even if done, so that the pools' needs do not depend on timing.
  static constexpr size_t kMaxHeld = 8;

  struct Held {
    std::unique_ptr<Event> done;
    std::shared_ptr<const void> owner;
  };

  const int device_;
  cudaStream_t stream_;
  const bool owned_;
  std::deque<Held> held_;
};

}  // namespace

StatusOr<std::unique_ptr<Event>> CudaEvent::Create(int device, unsigned flags) {
  cudaEvent_t event = nullptr;
  FOREBAY_TRY(OnDevice(device, "cudaEventCreateWithFlags", [&] {
    return cudaEventCreateWithFlags(&event, cudaEventDisableTiming | flags);
  }));
  return {std::make_unique<CudaEvent>(device, event)};
}

CudaEvent::~CudaEvent() {
  OnDevice(device_, "cudaEventDestroy", [&] { return cudaEventDestroy(event_); }).IgnoreError();
}

Status CudaEvent::Wait() {
  return OnDevice(device_, "cudaEventSynchronize", [&] { return cudaEventSynchronize(event_); });
}

StatusOr<bool> CudaEvent::Done() {
  bool done = true;
  FOREBAY_TRY(OnDevice(device_, "cudaEventQuery", [&] {
    const cudaError_t error = cudaEventQuery(event_);
    if (error != cudaErrorNotReady) return error;
    done = false;
    cudaGetLastError();
    return cudaSuccess;
  }));
  return done;
}

StatusOr<std::unique_ptr<Stream>> CreateStream(Device device) {
  cudaStream_t stream = nullptr;
  // Non-blocking, so that it is not ordered against the host program's default stream.
  FOREBAY_TRY(OnDevice(device.index(), "cudaStreamCreateWithFlags",
                       [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); }));
  return {std::make_unique<CudaStream>(device.index(), stream, /*owned=*/true)};
}

StatusOr<std::unique_ptr<Stream>> BorrowStream(StreamUser user) {
  FOREBAY_TRY(CheckNotCapturing(user.gpu, ToHandle(user.stream)));
  return {std::make_unique<CudaStream>(user.gpu, ToHandle(user.stream), /*owned=*/false)};
}

Status HashRowsOn(Stream& stream, const RowHashing& work) {
  return static_cast<CudaStream&>(stream).Hash(work);
}

StatusOr<std::unique_ptr<Event>> RecordOn(StreamUser user) {
  // This may not be the thread whose default stream was meant. The legacy one waits for them all.
  cudaStream_t stream = ToHandle(user.stream == kPerThreadStream ? kLegacyStream : user.stream);
  FOREBAY_TRY(CheckNotCapturing(user.gpu, stream));
  return RecordNewEvent(user.gpu, stream);
}

Status MakeFollow(StreamUser user, Event& event) {
  FOREBAY_TRY(CheckNotCapturing(user.gpu, ToHandle(user.stream)));
  return FollowEvent(user.gpu, ToHandle(user.stream), event);
}

}  // namespace forebay::cuda
