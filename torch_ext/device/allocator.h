// ATen's allocators, over the backend's.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

namespace torch_mydev {

// Allocates on the current device and stream.
c10::Allocator* DeviceAllocator();

// Gives the storage a new buffer of this size that starts with the old contents.
void ResizeStorage(const c10::Storage& storage, size_t bytes);

}  // namespace torch_mydev
