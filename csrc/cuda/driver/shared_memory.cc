#include "csrc/cuda/driver/shared_memory.h"

#include <cstring>

#include "csrc/cuda/driver/driver.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {

absl::StatusOr<SharedMemory> ShareMemory(const void* pointer, int device) {
  CUdeviceptr base = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, PointerGetAttribute, &base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                          DevicePointer(pointer)));
  CUipcMemHandle handle{};
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, IpcGetMemHandle, &handle, base));
  return SharedMemory{{handle.reserved, sizeof(handle)}, static_cast<int64_t>(DevicePointer(pointer) - base)};
}

absl::StatusOr<std::shared_ptr<void>> OpenSharedMemory(const SharedMemory& shared, int device) {
  MYDEV_REQUIRE(
      !GetEngine().traits().host_memory, kFailedPrecondition,
      "a tensor from a process on the CUDA engine cannot be received on the host engine. Send tensor.cpu() instead.");
  CUipcMemHandle handle{};
  MYDEV_REQUIRE(shared.handle.size() == sizeof(handle), kInvalidArgument, "this is not a handle of device memory");
  std::memcpy(&handle, shared.handle.data(), sizeof(handle));
  CUdeviceptr base = 0;
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(device, IpcOpenMemHandle, &base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
      "a tensor from another process cannot be opened. The sender must keep running while it is used");
  return std::shared_ptr<void>(reinterpret_cast<void*>(base + shared.offset),
                               [=](void*) { MYDEV_DRIVER_CALL(device, IpcCloseMemHandle, base).IgnoreError(); });
}

}  // namespace mydev::cuda
