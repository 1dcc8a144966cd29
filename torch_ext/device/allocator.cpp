#include "torch_ext/device/allocator.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <utility>

#include "csrc/runtime/allocators.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/memory.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/device/registration.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

void DropPinnedBuffer(void* context) { delete static_cast<mydev::BufferPtr*>(context); }

c10::CachingAllocator::Stat ToTorchStat(const mydev::Stat& stat) {
  return {.current = stat.current, .peak = stat.peak, .allocated = stat.allocated, .freed = stat.freed};
}

c10::CachingAllocator::StatArray ToTorchStats(const mydev::StatBySize& stats) {
  return {ToTorchStat(stats.all), ToTorchStat(stats.small), ToTorchStat(stats.large)};
}

mydev::CachingAllocator& AllocatorAt(c10::DeviceIndex index) { return mydev::AllocatorOf(ResolveDeviceIndex(index)); }

class MydevAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    EnsureStarted();
    return ToDataPtr(Check(mydev::AllocateBuffer(bytes, mydev::CurrentStream(mydev::CurrentDevice()))));
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    const auto locate = [](const void* data) {
      return mydev::Location{const_cast<void*>(data), mydev::DeviceOfPointer(data).value_or(mydev::CurrentDevice())};
    };
    Check(mydev::CopyBytes(locate(to), locate(from), bytes));
  }

  bool initialized() override { return HasStarted(); }

  void emptyCache(c10::MempoolId_t) override {
    if (!HasStarted()) return;
    for (int device = 0; device < mydev::DeviceCount(); ++device) Check(mydev::AllocatorOf(device).EmptyCache());
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    if (const mydev::BufferPtr* buffer = FindBuffer(pointer)) mydev::RecordStream(**buffer, FromTorchStream(stream));
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const mydev::MemoryStats ours = AllocatorAt(index).Stats();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation = ToTorchStats(ours.allocation);
    stats.segment = ToTorchStats(ours.segment);
    stats.active = ToTorchStats(ours.active);
    stats.inactive_split = ToTorchStats(ours.inactive_split);
    stats.allocated_bytes = ToTorchStats(ours.allocated_bytes);
    stats.reserved_bytes = ToTorchStats(ours.reserved_bytes);
    stats.active_bytes = ToTorchStats(ours.active_bytes);
    stats.inactive_split_bytes = ToTorchStats(ours.inactive_split_bytes);
    stats.requested_bytes = ToTorchStats(ours.requested_bytes);
    stats.num_alloc_retries = ours.num_alloc_retries;
    stats.num_ooms = ours.num_ooms;
    stats.num_sync_all_streams = ours.num_sync_all_streams;
    stats.num_device_alloc = ours.num_device_alloc;
    stats.num_device_free = ours.num_device_free;
    stats.max_split_size = -1;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override { AllocatorAt(index).ResetAccumulatedStats(); }
  void resetPeakStats(c10::DeviceIndex index) override { AllocatorAt(index).ResetPeakStats(); }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const mydev::MemoryInfo memory = Check(AllocatorAt(index).Memory());
    return {memory.free, memory.total};
  }
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    EnsureStarted();
    auto* buffer = new mydev::BufferPtr(Check(mydev::AllocatePinned(bytes)));
    return {(*buffer)->data(), buffer, DropPinnedBuffer, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  bool record_event(void* data, void*, c10::Stream stream) override {
    const mydev::BufferPtr buffer = mydev::FindPinned(data);
    if (buffer) mydev::RecordStream(*buffer, FromTorchStream(stream));
    return buffer != nullptr;
  }

  void empty_cache() override {
    if (HasStarted()) Check(Backend().EmptyCache());
  }

  at::HostStats get_stats() override {
    const mydev::MemoryStats ours = Backend().Stats();
    at::HostStats stats;
    stats.active_requests = ToTorchStat(ours.active.all);
    stats.active_bytes = ToTorchStat(ours.active_bytes.all);
    stats.allocations = ToTorchStat(ours.segment.all);
    stats.allocated_bytes = ToTorchStat(ours.reserved_bytes.all);
    stats.num_host_alloc = ours.num_device_alloc;
    stats.num_host_free = ours.num_device_free;
    return stats;
  }

  void reset_accumulated_stats() override { Backend().ResetAccumulatedStats(); }
  void reset_peak_stats() override { Backend().ResetPeakStats(); }

 private:
  static mydev::CachingAllocator& Backend() {
    EnsureStarted();
    return mydev::PinnedAllocator();
  }
};

}  // namespace

c10::Allocator* DeviceAllocator() {
  static auto* const allocator = new MydevAllocator;
  return allocator;
}

void ResizeStorage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  Materialize(storage);
  const int device = ResolveDeviceIndex(storage.device().index());
  const mydev::Stream stream = mydev::CurrentStream(device);
  mydev::BufferPtr buffer = Check(mydev::AllocateBuffer(bytes, stream));
  const c10::DataPtr& old = storage.data_ptr();
  if (old.get() && bytes > 0) {
    Check(mydev::CopyBytes({buffer->data(), device}, {old.get(), device}, std::min(bytes, storage.nbytes())));
    if (const mydev::BufferPtr* old_buffer = FindBuffer(old)) mydev::RecordStream(**old_buffer, stream);
  }
  storage.set_data_ptr_noswap(ToDataPtr(std::move(buffer)));
  storage.set_nbytes(bytes);
}

void RegisterAllocators() {
  c10::SetAllocator(c10::kPrivateUse1, DeviceAllocator());
  at::setHostAllocator(c10::kPrivateUse1, new PinnedAllocator);
}

}  // namespace torch_mydev
