#pragma once

#include <cuda_runtime.h>

#include "core/device/cuda.h"

// What the files of the CUDA back end share.
namespace forebay::cuda {

// Also reports an error that is fatal.
Status Check(cudaError_t error, const char* call);

// Makes the GPU's primary context the thread's current one, until LeaveContext.
Status EnterContext(int device);
Status LeaveContext();
// A GPU whose context has been entered, or else the current one.
StatusOr<int> DeviceInUse();

// The current context belongs to the thread, and any thread may call, so each call sets it and puts
// it back. So too the capture mode, or a call made here would break a CUDA graph that the trainer
// is capturing, on any thread.
template <typename Call>
Status OnDevice(int device, const char* name, Call call) {
  FOREBAY_TRY(EnterContext(device));
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const bool relaxed = cudaThreadExchangeStreamCaptureMode(&mode) == cudaSuccess;
  Status status = Check(call(), name);
  if (relaxed) cudaThreadExchangeStreamCaptureMode(&mode);
  status.Update(LeaveContext());
  return status;
}

class CudaEvent final : public Event {
 public:
  static StatusOr<std::unique_ptr<Event>> Create(int device, unsigned flags = 0);
  static cudaEvent_t HandleOf(Event& event) { return static_cast<CudaEvent&>(event).event_; }

  CudaEvent(int device, cudaEvent_t event) : device_(device), event_(event) {}
  ~CudaEvent() override;
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  Status Wait() override;
  StatusOr<bool> Done() override;

 private:
  const int device_;
  cudaEvent_t event_;
};

}  // namespace forebay::cuda
