// Running totals of the work that the simulated cards have done.
#pragma once

#include <array>
#include <cstdint>

namespace mydev::sim {

enum Counter : uint8_t {
  kLaunches,
  kGraphLaunches,
  kGlobalBytesRead,
  kGlobalBytesWritten,
  kGlobalSectorsRead,
  kGlobalSectorsWritten,
  kSharedBankConflicts,
  kInstructions,
  kMmaInstructions,
  kAllocations,
  kSynchronizations,
  kBlocks,
  kCounterCount,
};

inline constexpr std::array<const char*, kCounterCount> kCounterNames = {
    "launches",
    "graph_launches",
    "global_bytes_read",
    "global_bytes_written",
    "global_sectors_read",
    "global_sectors_written",
    "shared_bank_conflicts",
    "instructions",
    "mma_instructions",
    "allocations",
    "synchronizations",
    "blocks",
};

using Counters = std::array<uint64_t, kCounterCount>;

}  // namespace mydev::sim
