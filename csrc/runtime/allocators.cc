#include "csrc/runtime/allocators.h"

#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <vector>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/runtime.h"

namespace mydev {
namespace {

struct PinnedBuffers {
  ForkSafeMutex mutex;
  std::map<const void*, std::weak_ptr<Buffer>> by_address;
};

PinnedBuffers& LivePinnedBuffers() {
  static auto* const buffers = new PinnedBuffers;
  return *buffers;
}

}  // namespace

CachingAllocator& AllocatorOf(int device) {
  static const auto* const allocators = [] {
    auto* all = new std::vector<std::unique_ptr<CachingAllocator>>;
    for (int ordinal = 0; ordinal < DeviceCount(); ++ordinal) {
      all->push_back(std::make_unique<CachingAllocator>(GetEngine(), ordinal, GetSettings().memory_limit));
    }
    return all;
  }();
  return *(*allocators)[device];
}

CachingAllocator& PinnedAllocator() {
  static auto* const allocator = new CachingAllocator(GetEngine(), Location::kHost, std::nullopt);
  return *allocator;
}

std::optional<int> DeviceOfPointer(const void* pointer) {
  for (int device = 0; device < DeviceCount(); ++device) {
    if (AllocatorOf(device).Owns(pointer)) return device;
  }
  return std::nullopt;
}

absl::StatusOr<BufferPtr> AllocatePinned(size_t bytes) {
  // The host writes pinned memory at once, in order with no stream, so every stream that uses it must be waited for.
  MYDEV_ASSIGN_OR_RETURN(BufferPtr block, PinnedAllocator().Allocate(bytes, DefaultStream(Location::kHost)));
  if (bytes == 0) return block;
  PinnedBuffers& live = LivePinnedBuffers();
  BufferPtr buffer(block.get(), [block, &live](Buffer*) mutable {
    std::unique_lock lock(live.mutex);
    live.by_address.erase(block->data());
    lock.unlock();
    block.reset();
  });
  const std::lock_guard lock(live.mutex);
  live.by_address[buffer->data()] = buffer;
  return buffer;
}

BufferPtr FindPinned(const void* pointer) {
  PinnedBuffers& live = LivePinnedBuffers();
  std::unique_lock lock(live.mutex);
  const auto after = live.by_address.upper_bound(pointer);
  BufferPtr buffer = after == live.by_address.begin() ? nullptr : std::prev(after)->second.lock();
  // This may be the last reference by now, and dropping it takes the lock.
  lock.unlock();
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  return buffer && address - reinterpret_cast<uintptr_t>(buffer->data()) < buffer->size() ? buffer : nullptr;
}

}  // namespace mydev
