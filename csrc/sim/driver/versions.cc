// The versions of entry points: the older ones that cuda.h hides, and cuGetProcAddress.
#include "csrc/sim/driver/entry_points.h"
#include "csrc/sim/error.h"

#undef cuDeviceGetUuid
#undef cuEventElapsedTime
#undef cuGetProcAddress
#undef cuStreamGetCaptureInfo

namespace mydev::sim {

extern "C" {
#pragma GCC visibility push(default)

CUresult cuGetProcAddress_v2(const char* name, void** function, int cuda_version, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *function = nullptr;
  CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const EntryPoint& entry : EntryPoints()) {
    if (entry.name != name) continue;
    if (entry.since <= cuda_version) *function = reinterpret_cast<void*>(entry.function);
    found = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (status != nullptr) *status = found;
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** function, int cuda_version, cuuint64_t flags) {
  const CUresult result = cuGetProcAddress_v2(name, function, cuda_version, flags, nullptr);
  return result == CUDA_SUCCESS && *function == nullptr ? CUDA_ERROR_NOT_FOUND : result;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                   const CUgraphNode** dependencies, size_t* dependency_count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, nullptr, dependency_count);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  return cuStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
