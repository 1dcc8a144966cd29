// The state of one running thread block and of its warps.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "csrc/sim/exec/kernel.h"
#include "csrc/sim/exec/launch.h"
#include "csrc/sim/exec/race_detector.h"

namespace mydev::sim {

template <class T>
using PerLane = std::array<T, kLanes>;

// Visits the lanes of a mask: for (const int lane : LanesOf(mask)).
class LanesOf {
 public:
  explicit LanesOf(LaneMask mask) : mask_(mask) {}
  LanesOf begin() const { return *this; }
  static LanesOf end() { return LanesOf(0); }
  int operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const LanesOf&) const = default;

 private:
  LaneMask mask_;
};

constexpr LaneMask LaneBit(int lane) { return LaneMask{1} << lane; }

inline constexpr int kWarpsInWarpgroup = 4;
inline constexpr int kNamedBarriers = 16;
inline constexpr uint32_t kReservedSharedBytes = 1024;
// In a cluster, a shared address has 1 + the rank of its block from this bit on; 0 there means the thread's own block.
inline constexpr int kClusterRankShift = 24;
// A loop that has polled memory this often lets the other lanes and warps run, since it may be waiting for them.
inline constexpr uint32_t kPollsBeforeYield = 256;

struct Block;

struct alignas(64) Warp {
  // Lanes that are stopped at the same step for the same reason.
  struct Group {
    enum State : uint8_t { kReady, kYielded, kConverging, kAtBarrier };
    uint32_t step;
    LaneMask lanes;
    State state;
  };

  template <class T>
  T* At(Slot slot) const {
    return reinterpret_cast<T*>(bases[slot & kConstantSlot] + slot);  // NOLINT(performance-no-int-to-ptr)
  }
  int Thread(int lane) const { return index * kLanes + lane; }
  // Notes that a lane found a barrier incomplete, so that its loop yields at once.
  void FailWait(const Step& step, int lane) {
    polls += kPollsBeforeYield + 1;
    failed_wait = &step;
    failed_lane = lane;
  }

  std::array<uintptr_t, 2> bases{};  // Of the registers, and of the constants less kConstantSlot.
  LaneMask active = 0;               // The lanes that run the current step.
  LaneMask live = 0;                 // The lanes that have not exited.
  LaneMask converged = 0;            // The lanes whose values are in `offered`.
  int index = 0;
  Block* block = nullptr;
  char* local = nullptr;
  uint32_t polls = 0;                 // Steps that may be part of a spin-wait, since the warp last yielded.
  int barrier = -1;                   // The barrier at which the whole warp has arrived.
  const Step* failed_wait = nullptr;  // In this turn.
  int failed_lane = 0;
  uint32_t cluster_arrivals = 0;
  int32_t committed_products = 0;  // Groups of wgmma; counted in strict mode only.
  int32_t finished_products = 0;
  uint32_t barrier_yes_votes = 0;
  uint32_t barrier_voters = 0;
  int group_count = 0;
  PerLane<Group> groups{};
  alignas(64) PerLane<uint32_t> offered{};
  std::array<PerLane<uint32_t>, 3> thread_index{};
};

// A range of addresses and the host bytes behind it.
struct Window {
  uint64_t base = 0;
  uint64_t size = 0;
  char* host = nullptr;
  uint32_t lane_stride = 0;  // Local memory differs for each lane.
  Space space = Space::kGlobal;
};

// Reused from block to block and from launch to launch.
struct Block {
  struct Barrier {
    uint32_t expected_threads = 0;  // 0 for all that have not exited.
    uint32_t arrived_warps = 0;
    uint32_t yes_votes = 0;
    uint32_t voters = 0;
    const Step* first_step = nullptr;
  };
  // Where each lane's memory access lands on the host.
  struct Addresses {
    alignas(64) PerLane<char*> host;
    PerLane<uint64_t> global;  // Only in a watched launch: the address, or 0 if it is not in global memory.
    bool contiguous;
  };

  struct Round {
    bool ran = false;
    bool may_end_wait = false;      // A barrier changed, or a warp polls memory that another block may write.
    const Warp* waiter = nullptr;   // One that polled a barrier in vain.
    const Warp* spinner = nullptr;  // One that gave up its turn in a loop that polls memory.
  };

  std::span<Warp> used_warps() { return {warps.data(), warp_count_}; }
  uint32_t cluster_rank() const { return this - cluster.data(); }

  void Prepare(const Launch& next_launch, const Environment& next_environment);
  void Begin(const Dim3& next_index);
  // Gives a turn to each warp that can run, and adds what happened to `round`.
  void Advance(Round& round);
  // Of its registers and its local and shared memory.
  size_t HashState() const;
  // Counts one warp at a barrier, and releases the barrier if that completes it.
  void Arrive(const Warp& warp, int id, uint32_t expected_threads);

  const Launch* launch = nullptr;
  const Kernel* kernel = nullptr;
  Environment environment;
  Dim3 index{};
  std::span<Block> cluster;  // By rank, with this block among them.
  Dim3 cluster_extents{};
  bool barrier_changed = false;  // An mbarrier or the cluster's, since this block's last turn.
  uint32_t live_warps = 0;
  Window shared;
  Counters counters{};
  std::array<Window, 16> recent_windows;
  std::array<Addresses, 2> addresses{};
  alignas(64) PerLane<uint64_t> scratch{};
  std::array<Barrier, kNamedBarriers + 1024 / kLanes / kWarpsInWarpgroup> barriers;  // Then one for each warpgroup.
  RaceDetector races;
  std::vector<Warp> warps;

 private:
  void Start(Warp& warp, size_t storage_index);
  void Resume(Warp& warp);
  void ReleaseIfComplete(int id);

  std::vector<CacheLine> shared_storage_;
  std::vector<CacheLine> warp_storage_;
  size_t lines_per_warp_ = 0;
  uint32_t warp_count_ = 0;
  bool started_ = false;
};

inline uint32_t ReservedSharedOffset(const Launch& launch) {
  return RoundUp(launch.kernel->static_shared_bytes + launch.dynamic_shared_bytes, 16);
}

// Runs a warp until each of its lanes has exited, yielded or must wait for another warp.
void RunWarp(Warp& warp);

// Stops the kernel with a message that says where it was.
[[noreturn]] void Fault(const Warp& warp, const Step& step, int lane, CUresult code, const std::string& what);

}  // namespace mydev::sim
