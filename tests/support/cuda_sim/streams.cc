// Streams, events and kernels.

#include <array>
#include <thread>

#include "tests/support/cuda_sim/runtime.h"

namespace cuda_sim {
namespace {

void ExposeDevice(int device, bool exposed) {
  for (const auto& [start, allocation] : Locked::Get().allocations) {
    if (allocation.device == device) allocation.Expose(exposed);
  }
}

// Backwards, so that a kernel that counts on the order of its threads shows it.
void RunGrid(const std::function<void()>& thread, dim3 grid, dim3 block, int device) {
  if (Locked::Get().Admit("kernel") != cudaSuccess) return;
  ExposeDevice(device, true);
  gridDim = grid;
  blockDim = block;
  for (blockIdx.y = grid.y; blockIdx.y-- > 0;) {
    for (blockIdx.x = grid.x; blockIdx.x-- > 0;) {
      for (threadIdx.x = block.x; threadIdx.x-- > 0;) thread();
    }
  }
  ExposeDevice(device, false);
}

std::shared_ptr<Queue> NewQueue() {
  auto queue = std::make_shared<Queue>();
  queue->device = current_device;
  Locked::Get().queues.insert(queue);
  return queue;
}

}  // namespace

void Queue::RunUntil(int64_t position) {
  while (done < position) {
    const std::function<void()> next = std::move(work.front());
    work.pop_front();
    ++done;
    if (Locked::Get().sticky == cudaSuccess) next();
  }
}

const std::shared_ptr<Queue>& QueueOf(cudaStream_t stream) {
  if (reinterpret_cast<uintptr_t>(stream) > 2) return stream->queue;
  static auto* const kDefaults = new std::array<std::shared_ptr<Queue>, kDevices>;
  std::shared_ptr<Queue>& queue = kDefaults->at(current_device);
  if (queue == nullptr) queue = NewQueue();
  return queue;
}

void SetCapturing(cudaStream_t stream, bool capturing) {
  const Locked runtime;
  QueueOf(stream)->capturing = capturing;
}

void SetStalled(cudaStream_t stream, bool stalled) {
  const Locked runtime;
  QueueOf(stream)->stalled = stalled;
}

cudaError_t Launch(std::function<void()> thread, dim3 grid, dim3 block, cudaStream_t stream) {
  const Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaLaunchKernel"));
  Queue& queue = *QueueOf(stream);
  const int device = queue.device;
  if (device != current_device) return Fail(cudaErrorInvalidResourceHandle);
  if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || block.x == 0 || block.x > 1024) {
    return Fail(cudaErrorInvalidConfiguration);
  }
  ++runtime->counts.launches;
  queue.work.emplace_back(
      [=, thread = std::move(thread)] { RunGrid(thread, grid, block, device); });
  return cudaSuccess;
}

}  // namespace cuda_sim

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaStreamCreateWithFlags"));
  *stream = new SimulatedStream{cuda_sim::NewQueue()};
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const cuda_sim::Locked runtime;
  ++runtime->counts.waits;
  cuda_sim::Queue& queue = *cuda_sim::QueueOf(stream);
  queue.RunUntil(queue.end());
  return runtime->AdmitUnsafe("cudaStreamSynchronize");
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const cuda_sim::Locked runtime;
  *status = cuda_sim::QueueOf(stream)->capturing ? cudaStreamCaptureStatusActive
                                                 : cudaStreamCaptureStatusNone;
  return runtime->Admit("cudaStreamIsCapturing");
}

cudaError_t cudaDeviceSynchronize() {
  const cuda_sim::Locked runtime;
  ++runtime->counts.waits;
  for (const auto& queue : runtime->queues) {
    if (queue->device == cuda_sim::current_device) queue->RunUntil(queue->end());
  }
  return runtime->AdmitUnsafe("cudaDeviceSynchronize");
}

// As in CUDA it does not wait, and the stream's events can still be waited for.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cuda_sim::Locked runtime;
  runtime->counts.contexts |= 1 << cuda_sim::current_device;
  runtime->queues.erase(stream->queue);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaStreamWaitEvent"));
  // Not simulated, since the back end has no use for it.
  if (event->board != nullptr) return cuda_sim::Fail(cudaErrorInvalidValue);
  const std::shared_ptr<cuda_sim::Queue>& waiting = cuda_sim::QueueOf(stream);
  if (waiting->capturing) ++runtime->counts.calls_unsafe_in_capture;
  if (event->queue == nullptr || event->queue == waiting) return cudaSuccess;
  waiting->work.emplace_back(
      [queue = event->queue, position = event->position] { queue->RunUntil(position); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  CUDA_SIM_TRY(cuda_sim::Locked()->Admit("cudaEventCreateWithFlags"));
  const bool interprocess = (flags & cudaEventInterprocess) != 0;
  if (interprocess && (flags & cudaEventDisableTiming) == 0)
    return cuda_sim::Fail(cudaErrorInvalidValue);
  *event = new SimulatedEvent{cuda_sim::current_device, interprocess};
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaEventRecord"));
  const std::shared_ptr<cuda_sim::Queue>& queue = cuda_sim::QueueOf(stream);
  if (event->device != queue->device || event->board != nullptr) {
    return cuda_sim::Fail(cudaErrorInvalidResourceHandle);
  }
  if (queue->capturing) ++runtime->counts.calls_unsafe_in_capture;
  if (cuda_sim::EventNotice* const notice = event->notice) {
    queue->work.emplace_back([notice, number = ++notice->recorded] {
      if (notice->recorded == number) notice->completed = number;
    });
  }
  event->queue = queue;
  event->position = queue->end();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->board != nullptr) {
    while (cudaEventQuery(event) == cudaErrorNotReady) std::this_thread::yield();
    return cudaEventQuery(event);
  }
  const cuda_sim::Locked runtime;
  ++runtime->counts.waits;
  if (event->queue != nullptr) event->queue->RunUntil(event->position);
  return runtime->AdmitUnsafe("cudaEventSynchronize");
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->AdmitUnsafe("cudaEventQuery"));
  if (event->board != nullptr) return cuda_sim::QueryImported(event);
  if (event->queue == nullptr || event->queue->done >= event->position) return cudaSuccess;
  if (event->queue->stalled || event->position > event->queue->asked_at) {
    event->queue->asked_at = event->queue->end();
    return cuda_sim::Fail(cudaErrorNotReady);
  }
  event->queue->RunUntil(event->position);
  return runtime->sticky;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const cuda_sim::Locked runtime;
  if (runtime->exported_events.erase(event) > 0) event->notice->destroyed = true;
  if (event->board != nullptr) --runtime->counts.imports;
  delete event;
  return cudaSuccess;
}
