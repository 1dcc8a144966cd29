#include "torch_ext/dispatch/cpu_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "csrc/runtime/memory.h"
#include "torch_ext/bridge/errors.h"

namespace torch_mydev::host {
namespace {

constexpr int kNoDevice = -1;
thread_local int lending_device = kNoDevice;

// A table, because raw_allocate(), which oneDNN uses, leaves no room for a context beside the pointer.
struct Loans {
  std::mutex mutex;
  absl::flat_hash_map<void*, mydev::BufferPtr> buffers;
};

Loans& GetLoans() {
  static auto* loans = new Loans;
  return *loans;
}

c10::Allocator* stock_allocator = nullptr;

void Free(void* data) {
  Loans& loans = GetLoans();
  std::unique_lock lock(loans.mutex);
  const auto loan = loans.buffers.extract(data);
  lock.unlock();
  if (loan.empty()) stock_allocator->raw_deallocate(data);
}

class LendingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (lending_device == kNoDevice || bytes == 0) return stock_allocator->allocate(bytes);
    mydev::BufferPtr buffer = Check(mydev::AllocateBuffer(bytes, mydev::CurrentStream(lending_device)));
    void* data = buffer->data();
    const std::lock_guard lock(GetLoans().mutex);
    GetLoans().buffers.emplace(data, std::move(buffer));
    return {data, data, &Free, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

void InstallCpuAllocator() {
  stock_allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new LendingAllocator);
  const auto unlock = [] { GetLoans().mutex.unlock(); };
  pthread_atfork([] { GetLoans().mutex.lock(); }, unlock, unlock);
}

DeviceMemoryScope::DeviceMemoryScope(int device) : previous_(std::exchange(lending_device, device)) {}
DeviceMemoryScope::~DeviceMemoryScope() { lending_device = previous_; }

mydev::BufferPtr FindLentBuffer(const c10::DataPtr& pointer) {
  if (pointer.get_deleter() != &Free) return nullptr;
  const std::lock_guard lock(GetLoans().mutex);
  return GetLoans().buffers.at(pointer.get());
}

}  // namespace torch_mydev::host
