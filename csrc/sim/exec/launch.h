// Runs a kernel's grid.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "csrc/sim/counters.h"
#include "csrc/sim/exec/address_space.h"
#include "csrc/sim/exec/kernel.h"

namespace mydev::sim {

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t Volume(const Dim3& extents) { return uint64_t{extents[0]} * extents[1] * extents[2]; }

struct Launch {
  const Kernel* kernel = nullptr;
  Dim3 grid{};
  Dim3 block{};
  uint32_t dynamic_shared_bytes = 0;
  std::vector<char> parameters;
  Dim3 cluster{};  // Blocks in a cluster, if the launch names that; otherwise zeros.
  // In a cooperative launch, whose blocks all run at once, the address of 8 zeroed bytes for the grid's barrier.
  uint64_t grid_workspace = 0;
};

class GlobalRaceDetector;
class Heap;
class Profile;

// What a kernel can see of the machine, and who watches it.
struct Environment {
  const AddressSpace* memory = nullptr;
  uint64_t reachable_devices = 0;  // One bit each: its own and its peers.
  uint32_t multiprocessors = 0;
  Heap* heap = nullptr;
  uint64_t heap_bytes = 0;
  // With either of these, the grid runs on one host thread.
  GlobalRaceDetector* global_races = nullptr;  // In strict mode.
  Profile* profile = nullptr;

  bool is_watched() const { return global_races != nullptr || profile != nullptr; }
};

// The blocks in each of the launch's clusters, by the kernel or by the launch. Throws if they do not suit the grid.
Dim3 ClusterExtents(const Launch& launch);

// Throws the first fault of any thread. One call at a time.
void RunGrid(const Launch& launch, const Environment& environment, Counters& counters);

}  // namespace mydev::sim
