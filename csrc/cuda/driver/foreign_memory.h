// Memory that another library allocated.
#pragma once

#include <memory>

#include "csrc/core/status.h"
#include "csrc/runtime/engine.h"

namespace mydev::cuda {

// Asks the driver, and fails if it does not know the address.
absl::StatusOr<int> DeviceOfForeignPointer(const void* pointer);

// Drops the owner of some device memory when no work can touch that memory any more: after waiting for the device, or
// during a capture, when the graph has gone. Errors that kernels logged stay, so a destructor may call this.
void ReleaseAfterUse(int device, std::shared_ptr<void> owner);

// Whether the driver has pinned this host memory for someone else. Beside a usable torch.cuda, PyTorch's factories take
// all their pinned memory from it.
absl::StatusOr<bool> IsForeignPinned(const void* pointer);

// Queues a copy between such memory and a device on the current stream, and keeps `owner` until it is done.
absl::Status CopyWithForeignPinned(Location to, Location from, size_t bytes, std::shared_ptr<void> owner);
void ReleaseFinishedCopies();

}  // namespace mydev::cuda
