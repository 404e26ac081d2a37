// Contexts, by way of the driver. The runtime's own way back from a GPU is cudaSetDevice, which on
// a thread that has never used CUDA would make a context on GPU 0.

#include <cuda.h>

#include <atomic>

#include "core/device/cuda_calls.h"

namespace forebay::cuda {
namespace {

// The runtime finds these, so that the program also starts where there is no driver.
struct Driver {
  decltype(&cuDeviceGet) get_device = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain = nullptr;
  decltype(&cuCtxPushCurrent) push = nullptr;
  decltype(&cuCtxPopCurrent) pop = nullptr;
  // By device. None is ever released.
  std::vector<std::atomic<CUcontext>> contexts;
};

template <typename Function>
Status FindInDriver(const char* name, Function& function) {
  void* found = nullptr;
#if CUDART_VERSION >= 12050
  FOREBAY_TRY(
      Check(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault), name));
#else
  FOREBAY_TRY(Check(cudaGetDriverEntryPoint(name, &found, cudaEnableDefault), name));
#endif
  if (found == nullptr) return Error(StatusCode::kFailedPrecondition, "the driver lacks {}", name);
  function = reinterpret_cast<Function>(found);
  return OkStatus();
}

StatusOr<Driver> LoadDriver() {
  FOREBAY_TRY(Gpus().status());
  Driver driver = {.contexts = std::vector<std::atomic<CUcontext>>(Gpus()->size())};
  FOREBAY_TRY(FindInDriver("cuDeviceGet", driver.get_device));
  FOREBAY_TRY(FindInDriver("cuDevicePrimaryCtxRetain", driver.retain));
  FOREBAY_TRY(FindInDriver("cuCtxPushCurrent", driver.push));
  FOREBAY_TRY(FindInDriver("cuCtxPopCurrent", driver.pop));
  return driver;
}

StatusOr<Driver>& TheDriver() {
  static auto* const kDriver = new StatusOr<Driver>(LoadDriver());
  return *kDriver;
}

// The driver numbers its errors as the runtime does.
Status CheckDriver(CUresult result, const char* call) {
  return Check(static_cast<cudaError_t>(result), call);
}

}  // namespace

Status EnterContext(int device) {
  FOREBAY_TRY(TheDriver().status());
  Driver& driver = *TheDriver();
  CUcontext context = driver.contexts[device];
  if (context == nullptr) {
    CUdevice handle = 0;
    FOREBAY_TRY(CheckDriver(driver.get_device(&handle, device), "cuDeviceGet"));
    FOREBAY_TRY(CheckDriver(driver.retain(&context, handle), "cuDevicePrimaryCtxRetain"));
    driver.contexts[device] = context;
  }
  return CheckDriver(driver.push(context), "cuCtxPushCurrent");
}

Status LeaveContext() {
  CUcontext left = nullptr;
  return CheckDriver(TheDriver()->pop(&left), "cuCtxPopCurrent");
}

StatusOr<int> DeviceInUse() {
  FOREBAY_TRY(TheDriver().status());
  for (int device = 0; device < std::ssize(TheDriver()->contexts); ++device) {
    if (TheDriver()->contexts[device] != nullptr) return device;
  }
  return CurrentDevice();
}

}  // namespace forebay::cuda
