#include "csrc/cuda/foreign_memory.h"

#include "csrc/cuda/driver.h"
#include "csrc/runtime/capture.h"

namespace mydev::cuda {

absl::StatusOr<int> DeviceOfForeignPointer(const void* pointer) {
  int device = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(AnyActiveDevice(), PointerGetAttribute, &device,
                                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, DevicePointer(pointer)),
                        "the address is not memory of a CUDA device");
  return device;
}

absl::Status DrainDevice(int device) {
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(device, "wait for the device"));
  return MYDEV_DRIVER_CALL(device, CtxSynchronize);
}

}  // namespace mydev::cuda
