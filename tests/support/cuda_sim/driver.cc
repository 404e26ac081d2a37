// Contexts.

#include <cuda.h>

#include <array>

#include "tests/support/cuda_sim/runtime.h"

struct SimulatedContext {
  int device;
};

namespace cuda_sim {
namespace {

std::array<SimulatedContext, kDevices> primary_contexts = {{{0}, {1}}};
// The back end never nests its contexts.
thread_local int device_before_push = 0;

}  // namespace
}  // namespace cuda_sim

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  cuda_sim::Locked()->counts.contexts |= 1 << device;
  *context = &cuda_sim::primary_contexts.at(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  cuda_sim::device_before_push = std::exchange(cuda_sim::current_device, context->device);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = &cuda_sim::primary_contexts.at(
      std::exchange(cuda_sim::current_device, cuda_sim::device_before_push));
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, uint64_t /*flags*/) {
  const std::map<std::string_view, void*> functions = {
      {"cuDeviceGet", reinterpret_cast<void*>(cuDeviceGet)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(cuDevicePrimaryCtxRetain)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(cuCtxPushCurrent)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(cuCtxPopCurrent)}};
  *function = functions.at(name);
  return cudaSuccess;
}
