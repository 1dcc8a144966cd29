// All that the runtime needs from a kind of hardware. Every method may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "csrc/core/settings.h"
#include "csrc/core/status.h"
#include "csrc/runtime/stream.h"

namespace mydev {

struct DeviceProperties {
  std::string name;
  std::string uuid;  // 16 raw bytes.
  int major = 0;
  int minor = 0;
  size_t total_memory = 0;
  int multiprocessors = 0;
  int max_threads_per_multiprocessor = 0;
  int max_shared_memory_per_block = 0;  // With opt-in.
  int l2_cache_bytes = 0;

  int architecture() const { return 10 * major + minor; }
};

struct MemoryInfo {
  size_t free = 0;
  size_t total = 0;
};

// What an engine asks of the layers above it.
struct EngineTraits {
  bool host_memory = false;  // The host can address device memory, and work is done when its call returns.
  bool share_blocks = true;  // False: outside capture, each buffer is an allocation of its own and is never reused.
};

// One side of a copy.
struct Location {
  static constexpr int kHost = -1;

  void* data = nullptr;
  int device = kHost;
};

class Engine {
 public:
  virtual ~Engine() = default;

  // For reports alone: behaviour depends on traits().
  virtual EngineKind kind() const = 0;
  virtual EngineTraits traits() const = 0;
  virtual int device_count() const = 0;
  virtual const DeviceProperties& properties(int device) const = 0;
  virtual absl::StatusOr<bool> CanAccessPeer(int device, int peer) = 0;

  // Allocations fail with kResourceExhausted when memory is short. Freeing waits for work that uses the memory.
  virtual absl::StatusOr<MemoryInfo> Memory(int device) = 0;
  virtual absl::StatusOr<void*> Allocate(int device, size_t bytes) = 0;
  virtual absl::Status Free(int device, void* data, size_t bytes) = 0;
  virtual absl::StatusOr<void*> AllocatePinned(size_t bytes) = 0;
  virtual absl::Status FreePinned(void* data, size_t bytes) = 0;

  // Both are queued on `stream`.
  virtual absl::Status Copy(Location to, Location from, size_t bytes, Stream stream) = 0;
  virtual absl::Status FillBytes(void* data, uint8_t value, size_t bytes, Stream stream) = 0;

  // Finding a stream or a device done also returns the error of that work, such as a bad index.
  virtual absl::StatusOr<void*> CreateStream(int device, int priority) = 0;
  virtual absl::StatusOr<bool> IsStreamDone(Stream stream) = 0;
  virtual absl::Status SynchronizeStream(Stream stream) = 0;
  virtual absl::Status SynchronizeDevice(int device) = 0;

  virtual absl::StatusOr<void*> CreateEvent(int device, bool timing) = 0;
  virtual absl::Status DestroyEvent(int device, void* event) = 0;
  virtual absl::Status RecordEvent(void* event, Stream stream) = 0;
  virtual absl::Status WaitEvent(Stream stream, void* event) = 0;
  virtual absl::StatusOr<bool> IsEventDone(int device, void* event) = 0;
  virtual absl::Status SynchronizeEvent(int device, void* event) = 0;
  // The error of the work before an event that is done. Separate, since the allocator's own waits must not take it.
  virtual absl::Status TakeEventError(void* /*event*/) { return absl::OkStatus(); }
  virtual absl::StatusOr<float> ElapsedMilliseconds(int device, void* start, void* end) = 0;
};

}  // namespace mydev
