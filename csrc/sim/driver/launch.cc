// Function attributes, and launches with their limits.
#include "csrc/sim/exec/launch.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "csrc/sim/driver/driver.h"
#include "csrc/sim/exec/global_races.h"
#include "csrc/sim/exec/profile.h"

namespace mydev::sim {
namespace {

constexpr uint32_t kPortableClusterBlocks = 8;  // A kernel may ask for twice that.

uint32_t ThreadsThatFit(const Kernel& kernel) { return kRegistersPerBlock / kernel.registers / kLanes * kLanes; }

void CheckLimits(const Launch& launch, const LoadedKernel& loaded) {
  const Kernel& kernel = loaded.kernel;
  const auto refuse = [&](const auto&... pieces) {
    Fail(CUDA_ERROR_INVALID_VALUE, "cannot launch ", kernel.name, ": ", pieces...);
  };
  for (size_t axis = 0; axis < 3; ++axis) {
    const std::string_view name = std::string_view("xyz").substr(axis, 1);
    if (launch.grid[axis] - 1 >= kMaxGrid[axis])
      refuse("grid.", name, " is ", launch.grid[axis], ", not from 1 to ", kMaxGrid[axis]);
    if (launch.block[axis] - 1 >= kMaxBlock[axis])
      refuse("block.", name, " is ", launch.block[axis], ", not from 1 to ", kMaxBlock[axis]);
    if (!kernel.required_threads.empty() && launch.block[axis] != kernel.required_threads[axis]) {
      refuse("block.", name, " is ", launch.block[axis], ", but the kernel requires ", kernel.required_threads[axis]);
    }
  }
  const uint32_t most_in_cluster =
      TheDriver().architecture < 90 ? 1 : kPortableClusterBlocks << loaded.allows_large_clusters;
  if (const uint64_t blocks = Volume(ClusterExtents(launch)); blocks > most_in_cluster) {
    Fail(CUDA_ERROR_INVALID_CLUSTER_SIZE, "cannot launch ", kernel.name, ": a cluster has ", blocks,
         " blocks, over the card's limit of ", most_in_cluster);
  }
  if (Volume(launch.block) > kernel.max_threads)
    refuse("a block has ", Volume(launch.block), " threads, over the limit of ", kernel.max_threads);
  if (Volume(launch.block) > ThreadsThatFit(kernel)) {
    Fail(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "cannot launch ", kernel.name, ": ", Volume(launch.block),
         " threads with about ", kernel.registers,
         " registers each do not fit a multiprocessor; use a smaller block or __launch_bounds__");
  }
  if (launch.dynamic_shared_bytes > loaded.max_dynamic_shared_bytes) {
    refuse(launch.dynamic_shared_bytes, " bytes of dynamic shared memory are over its limit of ",
           loaded.max_dynamic_shared_bytes, "; raise CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES");
  }
}

std::vector<char> ParametersFromBuffer(const Kernel& kernel, void** extra) {
  const char* buffer = nullptr;
  const size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    Expect(*extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE, "unknown key in `extra`");
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(extra[1]);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<const size_t*>(extra[1]);
  }
  Expect(size != nullptr && (buffer != nullptr || *size == 0), "`extra` needs a buffer and its size");
  if (*size != kernel.parameter_bytes) {
    Fail(*size > kernel.parameter_bytes ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_ERROR_INVALID_VALUE, kernel.name,
         " takes ", kernel.parameter_bytes, " bytes of parameters, but got ", *size);
  }
  return {buffer, buffer + *size};
}

std::vector<char> ParametersFromPointers(const Kernel& kernel, void** pointers) {
  std::vector<char> bytes(kernel.parameter_bytes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    if (pointers == nullptr || pointers[i] == nullptr)
      Fail(CUDA_ERROR_INVALID_VALUE, "parameter ", i, " of ", kernel.name, " is missing");
    std::copy_n(static_cast<const char*>(pointers[i]), kernel.parameters[i].bytes,
                bytes.begin() + kernel.parameters[i].offset);
  }
  return bytes;
}

// Returns whether the launch is cooperative.
bool ApplyAttributes(const CUlaunchConfig& config, Launch& launch) {
  Expect(config.attrs != nullptr || config.numAttrs == 0, "the launch attributes are null");
  bool is_cooperative = false;
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    switch (attribute.id) {
      case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        is_cooperative = attribute.value.cooperative != 0;
        break;
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        launch.cluster = {attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z};
        break;
      // These let a card go faster, and it may ignore them.
      case CU_LAUNCH_ATTRIBUTE_IGNORE:
      case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      case CU_LAUNCH_ATTRIBUTE_PRIORITY:
      case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
      case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
        break;
      default:
        Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator lacks launch attribute ", static_cast<int>(attribute.id));
    }
  }
  return is_cooperative;
}

void CheckResidency(const Launch& launch, const LoadedKernel& loaded) {
  const uint32_t most = ResidentBlocks(loaded, Volume(launch.block), launch.dynamic_shared_bytes) * kMultiprocessors;
  if (Volume(launch.grid) > most) {
    Fail(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "cannot launch ", loaded.kernel.name, " cooperatively: it has ",
         Volume(launch.grid), " blocks, and ", most, " fit the card at once");
  }
}

void RunLaunch(const Launch& launch, int device) {
  Driver& driver = TheDriver();
  const Context& context = ContextOf(device);
  Environment environment{&driver.memory, context.peers | uint64_t{1} << device, kMultiprocessors, context.heap.get(),
                          LimitOf(context, CU_LIMIT_MALLOC_HEAP_SIZE)};
  std::optional<GlobalRaceDetector> global_races;
  std::optional<Profile> profile;
  if (launch.kernel->strict) environment.global_races = &global_races.emplace();
  if (driver.report) environment.profile = &profile.emplace(launch);
  RunGrid(launch, environment, driver.counters);
  driver.counters[kBlocks] += Volume(launch.grid);
  if (profile) *driver.report += profile->Text();
}

// After a fault, the context's reset frees the workspace.
void RunCooperatively(const Launch& launch, int device) {
  AddressSpace& memory = TheDriver().memory;
  Launch with_workspace = launch;
  with_workspace.grid_workspace = memory.Allocate(sizeof(uint64_t), device, Allocation::kDevice).base;
  RunLaunch(with_workspace, device);
  memory.Free(with_workspace.grid_workspace);
}

int Attribute(const LoadedKernel& loaded, CUfunction_attribute attribute) {
  const Kernel& kernel = loaded.kernel;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return std::min(kernel.max_threads, ThreadsThatFit(kernel));
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return kernel.registers;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return kernel.static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return kernel.local_bytes;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
      return kernel.target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return TheDriver().architecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return loaded.max_dynamic_shared_bytes;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return loaded.shared_carveout;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      return loaded.allows_large_clusters ? 1 : 0;
    default:
      Expect(attribute >= 0 && attribute < CU_FUNC_ATTRIBUTE_MAX, "there is no such function attribute");
      return 0;
  }
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return Api([&] { Out(value) = Attribute(*KernelOf(function), attribute); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return Api([&] {
    LoadedKernel& loaded = *KernelOf(function);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      Expect(value >= -1 && value <= 100, "the carve-out must be a percentage or -1");
      loaded.shared_carveout = value;
      return;
    }
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
      loaded.allows_large_clusters = value != 0;
      return;
    }
    Expect(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "this function attribute cannot be set");
    if (value < 0 || int64_t{value} + loaded.kernel.static_shared_bytes > MaxSharedBytesPerBlock()) {
      Fail(CUDA_ERROR_INVALID_VALUE, value, " dynamic and ", loaded.kernel.static_shared_bytes,
           " static bytes of shared memory do not fit the card's ", MaxSharedBytesPerBlock());
    }
    loaded.max_dynamic_shared_bytes = value;
  });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return Api([&] {
    const auto& parameters = KernelOf(function)->kernel.parameters;
    Expect(index < parameters.size(), "the kernel has no such parameter");
    Out(offset) = parameters[index].offset;
    if (size != nullptr) *size = parameters[index].bytes;
  });
}

// There are no caches to configure.
CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
  return Api([&] {
    KernelOf(function);
    Expect(config <= CU_FUNC_CACHE_PREFER_EQUAL, "there is no such cache configuration");
  });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return Api([&] { Out(name) = KernelOf(function)->kernel.name.c_str(); });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  return Api([&] {
    Expect(config != nullptr, "the launch configuration is null");
    const int device = CurrentContext().device;
    Stream& stream = StreamOf(config->hStream);
    const std::shared_ptr<LoadedKernel>& loaded = KernelOf(function);
    const Kernel& kernel = loaded->kernel;
    if (loaded->device != device || stream.device != device) {
      Fail(CUDA_ERROR_INVALID_HANDLE, kernel.name, " was loaded on device ", loaded->device,
           " and the stream is on device ", stream.device, ", but the current context is device ", device);
    }
    Expect(parameters == nullptr || extra == nullptr,
           "pass the parameters in `kernelParams` or in `extra`, not in both");
    Launch launch{&kernel,
                  {config->gridDimX, config->gridDimY, config->gridDimZ},
                  {config->blockDimX, config->blockDimY, config->blockDimZ},
                  config->sharedMemBytes,
                  extra != nullptr ? ParametersFromBuffer(kernel, extra) : ParametersFromPointers(kernel, parameters)};
    const bool is_cooperative = ApplyAttributes(*config, launch);
    CheckLimits(launch, *loaded);
    if (is_cooperative) CheckResidency(launch, *loaded);
    Submit(stream, [loaded, launch = std::move(launch), is_cooperative] {
      if (loaded->unloaded)
        Fail(CUDA_ERROR_LAUNCH_FAILED, "a graph runs ", loaded->kernel.name, ", whose module has been unloaded");
      (is_cooperative ? RunCooperatively : RunLaunch)(launch, loaded->device);
    });
    if (!stream.capture) ++TheDriver().counters[kLaunches];
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                   CUstream stream, void** parameters) {
  CUlaunchAttribute cooperative{};
  cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  cooperative.value.cooperative = 1;
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, &cooperative, 1};
  return cuLaunchKernelEx(&config, function, parameters, nullptr);
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
