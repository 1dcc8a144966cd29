// Allocation, pinned memory and pointer attributes.
#include <algorithm>
#include <cstring>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

// Poisoning commits memory, so it stops here.
constexpr uint64_t kMaxPoisonedBytes = 256 << 20;

uint64_t Allocate(size_t bytes, Allocation::Kind kind, std::string_view call) {
  Driver& driver = TheDriver();
  const int device = CurrentContext().device;
  RefuseWhileCapturing(call);
  Expect(bytes > 0, "cannot allocate 0 bytes");
  const uint64_t available = kDeviceMemoryBytes - (kind == Allocation::kDevice ? driver.memory.BytesInUse(device) : 0);
  if (bytes > available) Fail(CUDA_ERROR_OUT_OF_MEMORY, "asked for ", bytes, " bytes with ", available, " free");
  const Allocation& allocation = driver.memory.Allocate(bytes, device, kind);
  if (driver.strict) std::memset(allocation.host, 0xff, std::min<uint64_t>(bytes, kMaxPoisonedBytes));
  ++driver.counters[kAllocations];
  return allocation.base;
}

// The driver "may" wait for the work that uses the memory. Work that strict mode has put off finds device memory gone.
void Free(uint64_t address, Allocation::Kind kind, std::string_view call) {
  AddressSpace& memory = TheDriver().memory;
  CurrentContext();
  RefuseWhileCapturing(call);
  const Allocation* const allocation = memory.Find(address);
  if (allocation == nullptr || allocation->base != address || allocation->kind != kind) {
    Fail(kind == Allocation::kRegistered ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE, call,
         " cannot release ", Hex(address), " (", memory.DescribeNearest(address), ")");
  }
  if (kind != Allocation::kDevice) RunAllWork(std::nullopt);
  memory.Free(address);
}

const Allocation& Find(uint64_t address, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  const Allocation* const allocation = TheDriver().memory.Find(address);
  if (allocation == nullptr)
    Fail(otherwise, Hex(address), " is in no allocation (", TheDriver().memory.DescribeNearest(address), ")");
  return *allocation;
}

// A pointer that the driver does not know has null attributes.
void GetAttribute(void* data, CUpointer_attribute attribute, uint64_t address) {
  const Allocation* const found = TheDriver().memory.Find(address);
  const auto put = [&]<class T>(T value) { Out(static_cast<T*>(data)) = found == nullptr ? T{} : value; };
  const Allocation allocation = found == nullptr ? Allocation{} : *found;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(HandleOf(ContextOf(allocation.device)));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(unsigned{allocation.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(allocation.on_host() ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      Out(static_cast<int*>(data)) = found == nullptr ? CU_DEVICE_INVALID : allocation.device;
      return;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(allocation.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(allocation.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put(true);
    default:
      Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator lacks pointer attribute ", static_cast<int>(attribute));
  }
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return Api([&] {
    CUdeviceptr& out = Out(address);
    out = Allocate(bytes, Allocation::kDevice, "cuMemAlloc");
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return Api([&] {
    if (address != 0) Free(address, Allocation::kDevice, "cuMemFree");
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return Api([&] {
    const uint64_t used = TheDriver().memory.BytesInUse(CurrentContext().device);
    if (free != nullptr) *free = kDeviceMemoryBytes - used;
    if (total != nullptr) *total = kDeviceMemoryBytes;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return Api([&] {
    CurrentContext();
    const Allocation& allocation = Find(address, CUDA_ERROR_NOT_FOUND);
    if (base != nullptr) *base = allocation.base;
    if (size != nullptr) *size = allocation.size;
  });
}

// With unified addressing all pinned memory is portable and mapped, whatever the flags.
CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return Api([&] {
    void*& out = Out(pointer);
    out = bytes == 0 ? nullptr : reinterpret_cast<void*>(Allocate(bytes, Allocation::kPinned, "cuMemHostAlloc"));
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFreeHost(void* pointer) {
  return Api([&] {
    if (pointer != nullptr) Free(reinterpret_cast<uintptr_t>(pointer), Allocation::kPinned, "cuMemFreeHost");
  });
}

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return Api([&] {
    const int device = CurrentContext().device;
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    Expect(address != 0 && address < kSharedWindow && bytes > 0,
           "only a non-empty range of host memory can be registered");
    if (TheDriver().memory.Overlaps(address, bytes))
      Fail(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "part of the range is pinned already");
    TheDriver().memory.Register(pointer, bytes, device);
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return Api([&] { Free(reinterpret_cast<uintptr_t>(pointer), Allocation::kRegistered, "cuMemHostUnregister"); });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return Api([&] {
    CurrentContext();
    Expect(flags == 0 && Find(reinterpret_cast<uintptr_t>(pointer)).on_host(), "expected pinned memory and no flags");
    Out(address) = reinterpret_cast<uintptr_t>(pointer);
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return Api([&] {
    Expect(Find(address).on_host() || attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER,
           "device memory has no host pointer");
    GetAttribute(data, attribute, address);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data, CUdeviceptr address) {
  return Api([&] {
    Expect(attributes != nullptr && data != nullptr, "the attributes or their results are null");
    for (unsigned i = 0; i < count; ++i) GetAttribute(data[i], attributes[i], address);
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
