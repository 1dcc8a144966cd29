// A decoded kernel: each PTX instruction has become a few steps, and a step runs a whole warp.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "csrc/sim/ptx/syntax.h"

namespace mydev::sim {

inline constexpr int kLanes = 32;
inline constexpr uint32_t kRegistersPerBlock = 65536;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

struct Warp;
struct Step;
using Handler = void (*)(Warp&, const Step&);

// The byte offset of a value in the warp's registers or, with its low bit set, in the kernel's constants. A value is
// 32 lanes of 4 or 8 bytes, or one LaneMask for a predicate. Narrower values have undefined upper bits.
using Slot = uint32_t;
inline constexpr Slot kConstantSlot = 1;

// `mode` is nonzero for a jump or branch that can go backwards, a kConverge that orders memory, and an aligned barrier.
enum class Flow : uint8_t {
  kPlain,
  kIfGuard,
  kUnlessGuard,
  kJump,    // To slots[kTaken].
  kBranch,  // To slots[kTaken] where the guard holds, else to slots[kNotTaken].
  kExit,
  kConverge,  // Waits for the lanes named by slots[0], and offers them the value in slots[1].
  kBarrier,   // Waits at barrier slots[0] for slots[1] threads (0 for all), voting with slots[2].
              // With a nonzero `immediate`, the barrier is the warpgroup's own.
};

struct Step {
  static constexpr int kSlots = 6;
  static constexpr int kTaken = 0;
  static constexpr int kNotTaken = 1;

  Slot slot(int index) const { return this[index / kSlots].slots[index % kSlots]; }

  Handler run = nullptr;
  uint64_t immediate = 0;
  std::array<Slot, kSlots> slots{};  // Results, then inputs; a long list continues in the following steps.
  Slot guard = 0;
  Flow flow = Flow::kPlain;
  uint8_t instructions = 0;  // 1 in one step of each PTX instruction.
  uint8_t bytes = 0;         // Of a memory access.
  uint8_t mode = 0;          // Means what the handler says.
};

struct alignas(64) CacheLine {
  std::array<char, 64> bytes;
};

struct Kernel {
  struct Parameter {
    uint32_t offset;
    uint32_t bytes;
    std::string name;
  };

  std::string name;
  int target = 0;
  bool strict = false;

  std::vector<Step> steps;
  std::vector<uint32_t> ranks;      // For each step. Divergent lanes reconverge because the lowest rank runs first.
  std::vector<Location> locations;  // For each step.
  std::vector<uint32_t> live_registers;  // For each step: the 32-bit values that a thread holds, in the PTX's order.
  std::map<int, std::string> files;
  std::shared_ptr<std::vector<Location>> call_sites;  // The module's.
  std::vector<CacheLine> constants;

  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t register_file_bytes = 0;  // For each warp.
  uint32_t local_bytes = 0;          // For each thread.
  uint32_t static_shared_bytes = 0;
  uint32_t smallest_shared_access = 16;
  uint32_t registers = 0;       // An estimate of what a card would need for each thread.
  uint32_t max_threads = 1024;  // By .maxntid.
  std::vector<uint32_t> required_threads;
  std::vector<uint32_t> required_cluster;
  uint32_t max_cluster_blocks = 0;  // 0 if the kernel sets no limit.
  bool needs_cluster = false;
  bool uses_reserved_shared = false;  // The system's part of shared memory, which then follows the dynamic part.
};

}  // namespace mydev::sim
