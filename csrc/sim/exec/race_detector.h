// Strict mode's watch over a block's shared memory: unordered accesses, and cp.async data used before its wait.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "csrc/sim/exec/kernel.h"

namespace mydev::sim {

class RaceDetector {
 public:
  enum class Access : uint8_t {
    kRead,
    kWrite,
    kRewrite,  // Stores the value that is already there, as threads that all raise one flag do.
    kAtomic,
    kAsyncWrite,
    // Check never gets these three.
    kAccumulate,    // An atomic sum.
    kOrderedRead,   // Volatile, relaxed or stronger; or the result of an atomic.
    kOrderedWrite,  // Likewise; or a compare-and-swap.
  };
  struct Event {
    uint64_t time = 0;
    uint32_t step = 0;
    uint16_t thread = 0;
    Access access = Access::kRead;
  };

  // No access may be smaller than `granule` bytes.
  void StartBlock(uint64_t shared_bytes, uint32_t granule, uint32_t warps);
  void Check(const Warp& warp, const Step& step, int lane, uint32_t offset, uint32_t bytes, Access access);

  void OnBlockBarrier() { block_barrier_time_ = ++now_; }
  // Shuffles and votes end earlier reads, but only a warp barrier publishes writes.
  void OnWarpOperation(const Warp& warp, LaneMask lanes, bool publishes_writes);
  void CommitAsyncGroup(const Warp& warp);
  void WaitForAsyncGroups(const Warp& warp, uint64_t allowed_pending);

  // What a warp did before a fence is ordered before what any warp does after a later ordered read.
  void OnFence(const Warp& warp);
  void OnOrderedRead(const Warp& warp);

  uint64_t now() const { return now_; }
  uint64_t barrier_time() const { return block_barrier_time_; }
  bool IsOrdered(const Event& earlier, int thread) const;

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
  };
  struct Thread {
    uint64_t reads_ended = 0;
    uint64_t writes_published = 0;
    uint32_t committed_groups = 0;
    std::vector<AsyncCopy> copies;
  };

  [[noreturn]] static void Report(const Warp& warp, const Step& step, int lane, uint32_t offset, Access access,
                                  const Event& earlier);

  std::vector<Cell> cells_;
  std::vector<Thread> threads_;
  std::array<Handover, 32> handovers_;  // For each warp.
  int granule_shift_ = 0;
  uint64_t now_ = 0;  // Never restarts, so that cells need no clearing between blocks.
  uint64_t block_start_time_ = 0;
  uint64_t block_barrier_time_ = 0;
};

}  // namespace mydev::sim
