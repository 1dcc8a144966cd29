// The functions that we take from the CUDA driver.
#pragma once

#include <cuda.h>

#include <string>

// Our name and the exported symbol. Versions are pinned: a bare name may be an older ABI, and cuda.h's macros may pick
// a symbol that an older driver lacks.
#define MYDEV_FOR_EACH_DRIVER_FUNCTION(X)                   \
  X(Init, cuInit)                                           \
  X(DriverGetVersion, cuDriverGetVersion)                   \
  X(GetErrorName, cuGetErrorName)                           \
  X(GetErrorString, cuGetErrorString)                       \
  X(DeviceGet, cuDeviceGet)                                 \
  X(DeviceGetCount, cuDeviceGetCount)                       \
  X(DeviceGetName, cuDeviceGetName)                         \
  X(DeviceGetUuid, cuDeviceGetUuid_v2)                      \
  X(DeviceGetAttribute, cuDeviceGetAttribute)               \
  X(DeviceTotalMem, cuDeviceTotalMem_v2)                    \
  X(DeviceCanAccessPeer, cuDeviceCanAccessPeer)             \
  X(DevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain)       \
  X(CtxGetCurrent, cuCtxGetCurrent)                         \
  X(CtxSetCurrent, cuCtxSetCurrent)                         \
  X(CtxSynchronize, cuCtxSynchronize)                       \
  X(CtxEnablePeerAccess, cuCtxEnablePeerAccess)             \
  X(MemGetInfo, cuMemGetInfo_v2)                            \
  X(MemAlloc, cuMemAlloc_v2)                                \
  X(MemFree, cuMemFree_v2)                                  \
  X(MemHostAlloc, cuMemHostAlloc)                           \
  X(MemHostGetDevicePointer, cuMemHostGetDevicePointer_v2)  \
  X(MemFreeHost, cuMemFreeHost)                             \
  X(PointerGetAttribute, cuPointerGetAttribute)             \
  X(IpcGetMemHandle, cuIpcGetMemHandle)                     \
  X(IpcOpenMemHandle, cuIpcOpenMemHandle_v2)                \
  X(IpcCloseMemHandle, cuIpcCloseMemHandle)                 \
  X(MemcpyHtoDAsync, cuMemcpyHtoDAsync_v2)                  \
  X(MemcpyDtoHAsync, cuMemcpyDtoHAsync_v2)                  \
  X(MemcpyDtoDAsync, cuMemcpyDtoDAsync_v2)                  \
  X(MemcpyPeerAsync, cuMemcpyPeerAsync)                     \
  X(MemsetD8Async, cuMemsetD8Async)                         \
  X(MemsetD32Async, cuMemsetD32Async)                       \
  X(StreamCreateWithPriority, cuStreamCreateWithPriority)   \
  X(StreamQuery, cuStreamQuery)                             \
  X(StreamSynchronize, cuStreamSynchronize)                 \
  X(StreamWaitEvent, cuStreamWaitEvent)                     \
  X(StreamIsCapturing, cuStreamIsCapturing)                 \
  X(StreamBeginCapture, cuStreamBeginCapture_v2)            \
  X(StreamEndCapture, cuStreamEndCapture)                   \
  X(GraphInstantiateWithFlags, cuGraphInstantiateWithFlags) \
  X(GraphLaunch, cuGraphLaunch)                             \
  X(GraphExecDestroy, cuGraphExecDestroy)                   \
  X(GraphDestroy, cuGraphDestroy)                           \
  X(EventCreate, cuEventCreate)                             \
  X(EventDestroy, cuEventDestroy_v2)                        \
  X(EventRecord, cuEventRecord)                             \
  X(EventQuery, cuEventQuery)                               \
  X(EventSynchronize, cuEventSynchronize)                   \
  X(EventElapsedTime, cuEventElapsedTime)                   \
  X(ModuleLoadData, cuModuleLoadData)                       \
  X(ModuleUnload, cuModuleUnload)                           \
  X(ModuleGetFunction, cuModuleGetFunction)                 \
  X(FuncGetAttribute, cuFuncGetAttribute)                   \
  X(FuncSetAttribute, cuFuncSetAttribute)                   \
  X(LaunchKernel, cuLaunchKernel)                           \
  X(LaunchKernelEx, cuLaunchKernelEx)                       \
  X(TensorMapEncodeTiled, cuTensorMapEncodeTiled)           \
  X(CtxGetLimit, cuCtxGetLimit)                             \
  X(CtxSetLimit, cuCtxSetLimit)

namespace mydev::cuda {

struct DriverApi {
#define MYDEV_MEMBER(name, symbol) decltype(&::symbol) name = nullptr;
  MYDEV_FOR_EACH_DRIVER_FUNCTION(MYDEV_MEMBER)
#undef MYDEV_MEMBER

  // What the driver can add about the last error. Null if it has nothing to say.
  const char* (*LastErrorDetails)() = nullptr;

  // The error's name, text and details.
  std::string Describe(CUresult result) const;
};

}  // namespace mydev::cuda
