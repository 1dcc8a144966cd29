#include "csrc/host/host_engine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "csrc/host/machine.h"
#include "csrc/runtime/capture.h"

namespace mydev::host {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kHugePage = size_t{2} << 20U;

size_t WholePages(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

// Huge pages spare large tensors most of their page faults and TLB misses, but only where the range is aligned.
absl::StatusOr<void*> MapMemory(size_t bytes) {
  MYDEV_REQUIRE(bytes <= MachineMemory().free, kResourceExhausted, "the machine has too little free memory");
  const size_t size = WholePages(bytes);
  const size_t padding = size >= kHugePage ? kHugePage : 0;
  void* const mapped = mmap(nullptr, size + padding, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MYDEV_REQUIRE(mapped != MAP_FAILED, kResourceExhausted, "the system refused to map memory");
  if (padding == 0) return mapped;
  const size_t skipped = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* const data = static_cast<char*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(data + size, padding - skipped);
  madvise(data, size, MADV_HUGEPAGE);
  return data;
}

absl::Status UnmapMemory(void* data, size_t bytes) {
  MYDEV_REQUIRE(munmap(data, WholePages(bytes)) == 0, kInternal, "the system refused to unmap memory");
  return absl::OkStatus();
}

Clock::time_point& TimeOf(void* event) { return *static_cast<Clock::time_point*>(event); }

class HostEngine final : public Engine {
 public:
  explicit HostEngine(int device_count) {
    DeviceProperties properties{.name = ProcessorName(),
                                .total_memory = MachineMemory().total,
                                .multiprocessors = std::max<int>(std::thread::hardware_concurrency(), 1),
                                .max_threads_per_multiprocessor = 1,
                                .l2_cache_bytes = std::max<int>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0)};
    for (int device = 0; device < device_count; ++device) {
      properties.uuid = absl::StrFormat("mydev-host-%05d", device);
      devices_.push_back(properties);
    }
  }

  EngineKind kind() const override { return EngineKind::kHost; }
  EngineTraits traits() const override { return {.host_memory = true}; }
  int device_count() const override { return static_cast<int>(devices_.size()); }
  const DeviceProperties& properties(int device) const override { return devices_[device]; }
  absl::StatusOr<bool> CanAccessPeer(int device, int peer) override { return device != peer; }

  absl::StatusOr<MemoryInfo> Memory(int) override { return MachineMemory(); }
  absl::StatusOr<void*> Allocate(int, size_t bytes) override { return MapMemory(bytes); }
  absl::Status Free(int, void* data, size_t bytes) override { return UnmapMemory(data, bytes); }
  absl::StatusOr<void*> AllocatePinned(size_t bytes) override { return MapMemory(bytes); }
  absl::Status FreePinned(void* data, size_t bytes) override { return UnmapMemory(data, bytes); }

  absl::Status Copy(Location to, Location from, size_t bytes, Stream stream) override {
    MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(stream, "grow a storage or copy its bytes"));
    if (bytes > 0) std::memmove(to.data, from.data, bytes);
    return absl::OkStatus();
  }

  absl::Status FillBytes(void* data, uint8_t value, size_t bytes, Stream) override {
    if (bytes > 0) std::memset(data, value, bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<void*> CreateStream(int, int) override { return static_cast<void*>(nullptr); }
  absl::StatusOr<bool> IsStreamDone(Stream) override { return true; }
  absl::Status SynchronizeStream(Stream) override { return absl::OkStatus(); }
  absl::Status SynchronizeDevice(int) override { return absl::OkStatus(); }

  absl::StatusOr<void*> CreateEvent(int, bool) override { return new Clock::time_point; }

  absl::Status DestroyEvent(int, void* event) override {
    delete &TimeOf(event);
    return absl::OkStatus();
  }

  absl::Status RecordEvent(void* event, Stream) override {
    TimeOf(event) = Clock::now();
    return absl::OkStatus();
  }

  absl::Status WaitEvent(Stream, void*) override { return absl::OkStatus(); }
  absl::StatusOr<bool> IsEventDone(int, void*) override { return true; }
  absl::Status SynchronizeEvent(int, void*) override { return absl::OkStatus(); }

  absl::StatusOr<float> ElapsedMilliseconds(int, void* start, void* end) override {
    return std::chrono::duration<float, std::milli>(TimeOf(end) - TimeOf(start)).count();
  }

 private:
  std::vector<DeviceProperties> devices_;
};

}  // namespace

std::unique_ptr<Engine> CreateEngine(const Settings& settings) {
  return std::make_unique<HostEngine>(settings.device_count);
}

}  // namespace mydev::host
