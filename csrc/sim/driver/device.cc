// The card's properties: those of an A100, with the limits of the chosen architecture.
#include <cstdio>
#include <cstring>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

// Data-centre parts have more shared memory and threads than their siblings.
bool IsDataCentrePart() {
  const int architecture = TheDriver().architecture;
  return architecture == 80 || architecture == 87 || (architecture >= 90 && architecture < 120);
}

}  // namespace

int DeviceAttribute(CUdevice_attribute attribute, int device) {
  const int architecture = TheDriver().architecture;
  const int reserved_shared_bytes = architecture < 80 ? 0 : 1024;
  const int resident_threads = IsDataCentrePart() ? 2048 : 1536;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kMaxThreadsPerBlock;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return kMaxBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return kMaxGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return kDefaultSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return MaxSharedBytesPerBlock();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return MaxSharedBytesPerBlock() + reserved_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
      return reserved_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
      return kMaxConstBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
      return kRegistersPerBlock;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return kLanes;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return 1'410'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return 1'215'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 5120;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 40 << 20;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
      return 512;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return kMultiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return architecture < 80 ? 1024 : resident_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return IsDataCentrePart() ? 32 : 16;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return architecture % 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return device + 1;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return 3;
    case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO:
      return 2;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
      return architecture >= 90 ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_GPU_OVERLAP:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return 1;
    default:
      Expect(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, "there is no such device attribute");
      return 0;  // A feature that the simulator lacks.
  }
}

uint32_t MaxSharedBytesPerBlock() {
  const int architecture = TheDriver().architecture;
  if (architecture < 80) return 64 << 10;
  if (!IsDataCentrePart()) return 99 << 10;
  return (architecture < 90 ? 163 : 227) << 10;
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuDeviceGetCount(int* count) {
  return Api([&] { Out(count) = static_cast<int>(TheDriver().contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return Api([&] { Out(device) = ContextOf(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return Api([&] {
    ContextOf(device);
    Expect(length > 0, "the name needs some room");
    static_cast<void>(std::snprintf(&Out(name), length, "mydev simulator (sm_%d)", TheDriver().architecture));
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return Api([&] {
    std::memcpy(Out(uuid).bytes, "mydev simulator", sizeof(uuid->bytes));
    uuid->bytes[sizeof(uuid->bytes) - 1] = static_cast<char>(ContextOf(device).device);
  });
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
  return Api([&] {
    Expect(length > 0, "the identifier needs some room");
    const int bus = DeviceAttribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ContextOf(device).device);
    static_cast<void>(std::snprintf(&Out(text), length, "0000:%02X:00.0", bus));
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return Api([&] {
    ContextOf(device);
    Out(bytes) = kDeviceMemoryBytes;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return Api([&] { Out(value) = DeviceAttribute(attribute, ContextOf(device).device); });
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice device, CUdevice peer) {
  return Api([&] { Out(can_access) = ContextOf(device).device != ContextOf(peer).device ? 1 : 0; });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
