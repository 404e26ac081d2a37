#pragma once

// Stands in for the CUDA driver's header of this name, as cuda_runtime.h does for the runtime's.

enum CUresult : int { CUDA_SUCCESS = 0 };
using CUdevice = int;
using CUcontext = struct SimulatedContext*;

CUresult cuDeviceGet(CUdevice* device, int ordinal);
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device);
CUresult cuCtxPushCurrent(CUcontext context);
CUresult cuCtxPopCurrent(CUcontext* context);
