// Device memory that another library allocated.
#pragma once

#include "csrc/core/status.h"

namespace mydev::cuda {

// Asks the driver, and fails if it does not know the address.
absl::StatusOr<int> DeviceOfForeignPointer(const void* pointer);

// Waits until no queued work can touch the device's memory. Errors that kernels flagged stay for the next
// synchronisation, so a destructor may call this.
absl::Status DrainDevice(int device);

}  // namespace mydev::cuda
