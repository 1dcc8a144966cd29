// The state of one running thread block and of its warps.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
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

  std::array<uintptr_t, 2> bases{};  // Of the registers, and of the constants less kConstantSlot.
  LaneMask active = 0;               // The lanes that run the current step.
  LaneMask live = 0;                 // The lanes that have not exited.
  LaneMask converged = 0;            // The lanes whose values are in `offered`.
  int index = 0;
  Block* block = nullptr;
  char* local = nullptr;
  uint32_t polls = 0;  // Steps that may be part of a spin-wait, since the warp last yielded.
  int barrier = -1;    // The barrier at which the whole warp has arrived.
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

// One for each host thread, reused from block to block and from launch to launch.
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

  void Prepare(const Launch& next_launch, const Environment& next_environment);
  void Run(uint64_t linear_index);
  // Counts one warp at a barrier, and releases the barrier if that completes it.
  void Arrive(int id, uint32_t expected_threads);

  const Launch* launch = nullptr;
  const Kernel* kernel = nullptr;
  Environment environment;
  Dim3 index{};
  uint32_t live_warps = 0;
  Window shared;
  Counters counters{};
  std::array<Window, 16> recent_windows;
  std::array<Addresses, 2> addresses{};
  alignas(64) PerLane<uint64_t> scratch{};
  std::array<Barrier, 16> barriers;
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
};

// Runs a warp until each of its lanes has exited, yielded or must wait for another warp.
void RunWarp(Warp& warp);

// Stops the kernel with a message that says where it was.
[[noreturn]] void Fault(const Warp& warp, const Step& step, int lane, CUresult code, const std::string& what);

}  // namespace mydev::sim
