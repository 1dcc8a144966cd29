// The process's allocators: one for each device, and one for pinned host memory.
#pragma once

#include <cstddef>
#include <optional>

#include "csrc/runtime/caching_allocator.h"

namespace mydev {

// For a device that exists.
CachingAllocator& AllocatorOf(int device);
CachingAllocator& PinnedAllocator();

// The device whose allocator holds this address.
std::optional<int> DeviceOfPointer(const void* pointer);

// Host memory that copies can use while the host does other things. Its device is Location::kHost.
absl::StatusOr<BufferPtr> AllocatePinned(size_t bytes);
// The live pinned buffer that holds this address, or null.
BufferPtr FindPinned(const void* pointer);

}  // namespace mydev
