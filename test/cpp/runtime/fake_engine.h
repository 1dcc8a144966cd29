#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <map>

#include "csrc/runtime/engine.h"

namespace mydev {

// One device whose memory is only addresses, and whose streams finish their work only when told to.
class FakeEngine : public Engine {
 public:
  explicit FakeEngine(size_t capacity, EngineTraits traits = {})
      : properties_{.total_memory = capacity}, traits_(traits) {}
  ~FakeEngine() override { EXPECT_TRUE(allocations.empty() && events_.empty()); }

  void FinishAllWork() {
    for (auto& [event, done] : events_) done = true;
  }

  bool refuses_events = false;
  size_t used = 0;
  std::map<void*, size_t> allocations;

  EngineKind kind() const override { return EngineKind::kSim; }
  EngineTraits traits() const override { return traits_; }
  int device_count() const override { return 1; }
  const DeviceProperties& properties(int) const override { return properties_; }
  absl::StatusOr<MemoryInfo> Memory(int) override {
    return MemoryInfo{properties_.total_memory - used, properties_.total_memory};
  }

  // Segments touch each other, so merging across two of them would go unnoticed by a check of addresses alone.
  absl::StatusOr<void*> Allocate(int, size_t bytes) override {
    if (used + bytes > properties_.total_memory) return absl::ResourceExhaustedError("full");
    used += bytes;
    return allocations.emplace(NextAddress(bytes), bytes).first->first;
  }
  absl::Status Free(int, void* data, size_t bytes) override {
    const auto [start, size] = *std::prev(allocations.upper_bound(data));
    const size_t before = static_cast<char*>(data) - static_cast<char*>(start);
    // Only the host can free a part.
    EXPECT_TRUE(traits_.host_memory ? before + bytes <= size : before == 0 && bytes == size);
    allocations.erase(start);
    if (before > 0) allocations[start] = before;
    if (before + bytes < size) allocations[static_cast<char*>(data) + bytes] = size - before - bytes;
    used -= bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<void*> CreateEvent(int, bool) override { return events_.emplace(NextAddress(1), false).first->first; }
  absl::Status DestroyEvent(int, void* event) override {
    events_.erase(event);
    return absl::OkStatus();
  }
  absl::Status RecordEvent(void*, Stream) override {
    return refuses_events ? absl::InternalError("refused") : absl::OkStatus();
  }
  absl::StatusOr<bool> IsEventDone(int, void* event) override { return events_.at(event); }
  absl::Status SynchronizeEvent(int, void* event) override {
    events_.at(event) = true;
    return absl::OkStatus();
  }

  absl::StatusOr<bool> CanAccessPeer(int, int) override { return Unused(); }
  absl::StatusOr<void*> AllocatePinned(size_t) override { return Unused(); }
  absl::Status FreePinned(void*, size_t) override { return Unused(); }
  absl::Status Copy(Location, Location, size_t, Stream) override { return Unused(); }
  absl::Status FillBytes(void*, uint8_t, size_t, Stream) override { return Unused(); }
  absl::StatusOr<void*> CreateStream(int, int) override { return Unused(); }
  absl::StatusOr<bool> IsStreamDone(Stream) override { return Unused(); }
  absl::Status SynchronizeStream(Stream) override { return Unused(); }
  absl::Status SynchronizeDevice(int) override { return Unused(); }
  absl::Status WaitEvent(Stream, void*) override { return Unused(); }
  absl::StatusOr<float> ElapsedMilliseconds(int, void*, void*) override { return Unused(); }

 private:
  static absl::Status Unused() { return absl::UnimplementedError("the allocator does not need this"); }

  void* NextAddress(size_t bytes) {
    return reinterpret_cast<void*>(std::exchange(next_, next_ + (bytes + 511) / 512 * 512));
  }

  DeviceProperties properties_;
  EngineTraits traits_;
  uintptr_t next_ = 1 << 20;
  std::map<void*, bool> events_;
};

}  // namespace mydev
