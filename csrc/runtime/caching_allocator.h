// Keeps the memory of one device for reuse. A block belongs to the stream it was allocated for, where work is in
// order, so it can be handed out again as soon as it is freed.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "csrc/core/buffer.h"
#include "csrc/runtime/block_pool.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/engine.h"
#include "csrc/runtime/event.h"
#include "csrc/runtime/fork.h"
#include "csrc/runtime/memory_stats.h"

namespace mydev {

// Thread-safe. It must outlive its buffers.
class CachingAllocator {
 public:
  // With Location::kHost as the device it allocates pinned memory.
  CachingAllocator(Engine& engine, int device, std::optional<size_t> limit);
  ~CachingAllocator();

  absl::StatusOr<BufferPtr> Allocate(size_t bytes, Stream stream);
  static void RecordStream(const Buffer& buffer, Stream stream);
  // kSharedPool for memory that is not ours.
  static PoolId PoolOf(const Buffer& buffer);

  // Gives the engine back every segment that is wholly free, except in private pools that are retained.
  absl::Status EmptyCache();
  void RetainPool(PoolId pool);
  void ReleasePool(PoolId pool);

  bool Owns(const void* pointer) const;

  // The engine's figures, cut down to the limit.
  absl::StatusOr<MemoryInfo> Memory() const;
  size_t TotalMemory() const;
  double fraction() const;
  absl::Status SetFraction(double fraction);

  MemoryStats Stats() const;
  void ResetPeakStats();
  void ResetAccumulatedStats();

 private:
  class BlockBuffer;

  struct Segment {
    size_t engine_bytes;
    size_t size;
  };
  struct PendingUse {
    std::unique_ptr<Event> event;
    Block* block;
  };
  using PoolKey = std::tuple<PoolId, int64_t, bool>;  // The stream's id, and whether its blocks are small.
  using StreamKey = std::pair<int, int64_t>;

  void Free(Block* block, size_t bytes);

  // These need the lock.
  BlockPool& PoolFor(PoolId pool, Stream stream, bool small);
  absl::StatusOr<Block*> TakeFromNewSegment(BlockPool& pool, size_t bytes, size_t size);
  absl::Status AddSegment(BlockPool& pool, Segment segment);
  void Retire(Block* block);
  void Recycle(Block* block);
  absl::Status CollectFinishedBlocks(bool wait);
  absl::Status ReleaseFreeSegments(BlockPool& pool);
  absl::Status ReleaseCache();
  size_t Allowance() const;
  absl::StatusOr<MemoryInfo> LimitedMemory() const;
  absl::Status OutOfMemory(size_t bytes);

  Engine& engine_;
  const EngineTraits traits_;
  const int device_;
  const std::optional<size_t> limit_;

  mutable ForkSafeMutex mutex_;
  double fraction_ = 1;
  MemoryStats stats_;
  size_t most_active_bytes_ = 0;
  std::map<PoolKey, BlockPool> pools_;
  std::map<PoolId, int> pool_users_;
  std::map<const char*, Segment> segments_;
  std::map<StreamKey, std::deque<PendingUse>> pending_uses_;
  std::vector<Block*> postponed_;  // Freed when no event could be recorded.
};

}  // namespace mydev
