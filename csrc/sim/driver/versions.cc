// The versions of entry points: the older ones that cuda.h hides, and cuGetProcAddress.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

#include "csrc/sim/error.h"

#undef cuDeviceGetUuid
#undef cuEventElapsedTime
#undef cuGetProcAddress
#undef cuStreamGetCaptureInfo

namespace mydev::sim {
namespace {

// The CUDA versions that gave an entry point a new suffix. One that is not listed has only its newest form here.
struct Revision {
  std::string_view name;
  int suffix;
  int since;
};
constexpr Revision kRevisions[] = {
    {"cuCtxSynchronize", 2, 13000},       {"cuEventElapsedTime", 2, 12080},     {"cuGetProcAddress", 2, 12000},
    {"cuStreamGetCaptureInfo", 2, 11030}, {"cuStreamGetCaptureInfo", 3, 12030},
};

void* FindEntryPoint(const char* name, int cuda_version) {
  Dl_info self;
  if (dladdr(kRevisions, &self) == 0) return nullptr;
  void* const library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* found = nullptr;
  for (int suffix = 3; suffix > 1 && found == nullptr; --suffix) {
    const auto is_too_new = [&](const Revision& r) {
      return r.name == name && r.suffix == suffix && r.since > cuda_version;
    };
    std::array<char, 128> symbol{};
    static_cast<void>(std::snprintf(symbol.data(), symbol.size(), "%s_v%d", name, suffix));
    if (std::ranges::none_of(kRevisions, is_too_new)) found = dlsym(library, symbol.data());
  }
  if (found == nullptr) found = dlsym(library, name);
  dlclose(library);
  // dlsym also searches the libraries that this one links.
  Dl_info owner;
  return found != nullptr && dladdr(found, &owner) != 0 && owner.dli_fbase == self.dli_fbase ? found : nullptr;
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuGetProcAddress_v2(const char* name, void** function, int cuda_version, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *function = FindEntryPoint(name, cuda_version);
  if (status != nullptr)
    *status = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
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
