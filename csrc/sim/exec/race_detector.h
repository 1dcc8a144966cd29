// Strict mode's watch over a block's shared memory: unordered accesses, and asynchronous ones not waited for.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "csrc/sim/exec/kernel.h"
#include "csrc/sim/exec/vector_clocks.h"

namespace mydev::sim {

class RaceDetector {
 public:
  enum class Access : uint8_t {
    kRead,
    kWrite,
    kRewrite,  // Stores the value that is already there, as threads that all raise one flag do.
    kAtomic,
    // These last until the thread waits for their group,
    kAsyncWrite,   // cp.async
    kBulkRead,     // cp.async.bulk
    kProductRead,  // wgmma
    // and this one until a thread waits at its mbarrier.
    kBulkWrite,
    // Check never gets these three.
    kAccumulate,    // An atomic sum.
    kOrderedRead,   // Volatile, relaxed or stronger; or the result of an atomic.
    kOrderedWrite,  // Likewise; or a compare-and-swap.
  };
  struct Event {
    uint64_t time : 48 = 0;
    uint64_t mbarrier : 16 = 0;  // The agent on which an asynchronous write completes, if not 0.
    uint32_t step = 0;
    uint16_t thread = 0;
    Access access = Access::kRead;
  };

  // No access may be smaller than `granule` bytes.
  void StartBlock(uint64_t shared_bytes, uint32_t granule, uint32_t warps);
  void Check(const Warp& warp, const Step& step, int lane, uint32_t offset, uint32_t bytes, Access access);
  // A bulk copy that completes on an mbarrier of this block. The warp may be of another block in the cluster.
  void OnBulkWrite(const Warp& warp, const Step& step, int lane, uint32_t offset, uint32_t bytes, uint32_t mbarrier);
  // The global bytes that a bulk copy writes, which the block may not read until the thread has waited for all of it.
  // A bulk load is let through, since Triton counts on its following the stores before it.
  void OnBulkStore(const Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes);
  void FinishBulkStores(const Warp& warp, uint64_t allowed_pending);
  void CheckGlobalRead(const Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes) const;
  // Lets the thread's cp.async so far complete on an mbarrier too.
  void SignalAsyncWrites(int thread, uint32_t mbarrier);

  void OnBlockBarrier() { block_barrier_time_ = clocks.Tick(); }
  // Shuffles and votes end earlier reads, but only a warp barrier publishes writes.
  void OnWarpOperation(const Warp& warp, LaneMask lanes, bool publishes_writes);
  void CommitAsyncGroup(const Warp& warp, Access kind = Access::kAsyncWrite);
  void WaitForAsyncGroups(const Warp& warp, uint64_t allowed_pending, Access kind = Access::kAsyncWrite);

  // What a warp did before a fence is ordered before what any warp does after a later ordered read.
  void OnFence(const Warp& warp);
  void OnOrderedRead(const Warp& warp);

  uint64_t now() const { return clocks.now(); }
  uint64_t barrier_time() const { return block_barrier_time_; }
  bool IsOrdered(const Event& earlier, int thread) const;

  VectorClocks clocks;

 private:
  struct Handover {
    uint64_t fenced = 0;
    uint64_t acquired = 0;
  };
  struct Cell {
    Event write;
    Event read;
    Event other_read;  // By another thread than `read`, and by another warp if there was one.
  };
  struct AsyncCopy {
    uint32_t offset;
    uint32_t bytes;
    uint32_t group;
    uint64_t time;
  };
  struct BulkStore {
    uint64_t start;
    uint32_t group;
    uint32_t step;
    int thread;
  };
  struct Queue {
    uint32_t committed_groups = 0;
    std::vector<AsyncCopy> copies;
  };
  struct Thread {
    uint64_t reads_ended = 0;
    uint64_t writes_published = 0;
    std::array<Queue, 3> queues;
  };

  Queue& QueueOf(int thread, Access kind) {
    return threads_[thread].queues[static_cast<int>(kind) - static_cast<int>(Access::kAsyncWrite)];
  }
  std::span<Cell> CellsOf(uint32_t offset, uint32_t bytes) {
    return {cells_.data() + (offset >> granule_shift_), bytes >> granule_shift_};
  }
  [[noreturn]] static void Report(const Warp& warp, const Step& step, int lane, uint32_t offset, Access access,
                                  const Event& earlier);

  std::vector<Cell> cells_;
  std::vector<Thread> threads_;
  std::map<uint64_t, BulkStore> bulk_stores_;  // By their ends.
  std::array<Handover, 32> handovers_;         // For each warp.
  int granule_shift_ = 0;
  uint64_t block_start_time_ = 0;
  uint64_t block_barrier_time_ = 0;
};

}  // namespace mydev::sim
