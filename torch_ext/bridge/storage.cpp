#include "torch_ext/bridge/storage.h"

#include <c10/core/impl/COW.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "csrc/runtime/allocators.h"
#include "csrc/runtime/fork.h"
#include "torch_ext/bridge/devices.h"

namespace torch_mydev {
namespace {

void ReportToProfiler(const mydev::Buffer& buffer, int64_t sign) {
  if (!c10::memoryProfilingEnabled() || buffer.size() == 0) return;
  const mydev::MemoryStats stats = mydev::AllocatorOf(buffer.device()).Stats();
  c10::reportMemoryUsageToProfiler(buffer.data(), sign * static_cast<int64_t>(buffer.size()),
                                   stats.allocated_bytes.all.current, stats.reserved_bytes.all.current,
                                   bridge::ToAtenDevice(buffer.device()));
}

void DropBuffer(void* context) {
  const std::unique_ptr<mydev::BufferPtr> buffer(static_cast<mydev::BufferPtr*>(context));
  ReportToProfiler(**buffer, -1);
}

// PyTorch shares only a pointer whose context is its data. Ours have a buffer there, so they wait in this table.
struct ParkedPointers {
  mydev::ForkSafeMutex mutex;
  std::unordered_map<void*, c10::DataPtr> by_address;
};

ParkedPointers& Parked() {
  static auto* const parked = new ParkedPointers;
  return *parked;
}

void DropParked(void* data) {
  std::unique_lock lock(Parked().mutex);
  const auto dropped = Parked().by_address.extract(data);
  lock.unlock();
}

}  // namespace

c10::DataPtr ToDataPtr(mydev::BufferPtr buffer) {
  ReportToProfiler(*buffer, 1);
  void* const data = buffer->data();
  const c10::Device device = bridge::ToAtenDevice(buffer->device());
  return {data, new mydev::BufferPtr(std::move(buffer)), DropBuffer, device};
}

const mydev::BufferPtr* FindBuffer(const c10::DataPtr& pointer) {
  if (const auto* buffer = pointer.cast_context<mydev::BufferPtr>(DropBuffer)) return buffer;
  if (pointer.get_deleter() != &DropParked && !c10::impl::cow::is_cow_data_ptr(pointer)) return nullptr;
  const std::lock_guard lock(Parked().mutex);
  const auto found = Parked().by_address.find(pointer.get());
  return found == Parked().by_address.end() ? nullptr : FindBuffer(found->second);
}

void MakeShareable(c10::StorageImpl& storage) {
  if (storage.data_ptr().get_deleter() == &DropParked) return;
  void* const data = storage.data_ptr().get();
  c10::DataPtr original = storage.set_data_ptr({data, data, &DropParked, storage.device()});
  const std::lock_guard lock(Parked().mutex);
  Parked().by_address.emplace(data, std::move(original));
}

void Materialize(const c10::Storage& storage) {
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  if (!c10::impl::cow::is_cow_data_ptr(impl._mutable_data_ptr_no_checks())) return;
  // PyTorch's count of sharers does not survive a failed allocation, so the block is put in the cache first.
  impl.allocator()->allocate(impl.nbytes());
  impl.mutable_data();
}

}  // namespace torch_mydev
