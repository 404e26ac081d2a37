// Memory and events that two processes share.

#include <bit>

#include "core/device/cuda_calls.h"

namespace forebay::cuda {

Status ExportMemory(int device, void* memory, IpcHandle& handle) {
  cudaIpcMemHandle_t made = {};
  FOREBAY_TRY(
      OnDevice(device, "cudaIpcGetMemHandle", [&] { return cudaIpcGetMemHandle(&made, memory); }));
  handle = std::bit_cast<IpcHandle>(made);
  return OkStatus();
}

StatusOr<Buffer> ImportMemory(int device, const IpcHandle& handle) {
  void* memory = nullptr;
  FOREBAY_TRY(OnDevice(device, "cudaIpcOpenMemHandle", [&] {
    return cudaIpcOpenMemHandle(&memory, std::bit_cast<cudaIpcMemHandle_t>(handle),
                                cudaIpcMemLazyEnablePeerAccess);
  }));
  return Buffer(static_cast<std::byte*>(memory), [device](std::byte* opened) {
    OnDevice(device, "cudaIpcCloseMemHandle", [&] {
      return cudaIpcCloseMemHandle(opened);
    }).IgnoreError();
  });
}

StatusOr<std::unique_ptr<Event>> ExportEvent(int device, IpcHandle& handle) {
  FOREBAY_ASSIGN(std::unique_ptr<Event> event, CudaEvent::Create(device, cudaEventInterprocess));
  cudaIpcEventHandle_t made = {};
  FOREBAY_TRY(OnDevice(device, "cudaIpcGetEventHandle",
                       [&] { return cudaIpcGetEventHandle(&made, CudaEvent::HandleOf(*event)); }));
  handle = std::bit_cast<IpcHandle>(made);
  return event;
}

StatusOr<std::unique_ptr<Event>> ImportEvent(int device, const IpcHandle& handle) {
  cudaEvent_t event = nullptr;
  FOREBAY_TRY(OnDevice(device, "cudaIpcOpenEventHandle", [&] {
    return cudaIpcOpenEventHandle(&event, std::bit_cast<cudaIpcEventHandle_t>(handle));
  }));
  return {std::make_unique<CudaEvent>(device, event)};
}

}  // namespace forebay::cuda
