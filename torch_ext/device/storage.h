// ATen storages over backend buffers.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include "csrc/core/buffer.h"

namespace torch_mydev {

// Allocates on the current device and stream.
c10::Allocator* DeviceAllocator();

// A pointer on the buffer's mydev device that keeps the buffer alive.
c10::DataPtr ToDataPtr(mydev::BufferPtr buffer);

// The buffer behind a pointer from ToDataPtr(), or null for any other (from_blob, DLPack).
const mydev::BufferPtr* FindBuffer(const c10::DataPtr& pointer);

// Gives the storage a new buffer of this size that starts with the old contents.
void ResizeStorage(const c10::Storage& storage, size_t bytes);

}  // namespace torch_mydev
