#include "csrc/sim/isa/traffic.h"

#include <algorithm>

#include "csrc/sim/exec/profile.h"

namespace mydev::sim {
namespace {

constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;

// Shared memory serves 128 bytes at a time: a warp of 4-byte accesses, half a warp of 8 and a quarter of 16. Each such
// phase replays once for every further distinct word in its busiest bank.
uint64_t CountBankConflicts(const PerLane<uint32_t>& offsets, LaneMask lanes, uint32_t bytes) {
  const uint32_t unit = std::max(bytes, kBankBytes);
  const uint32_t lanes_per_phase = kBanks * kBankBytes / unit;
  uint64_t conflicts = 0;
  for (uint32_t first = 0; first < kLanes; first += lanes_per_phase) {
    PerLane<LaneMask> in_bank{};
    int busiest = 1;
    for (const int lane : LanesOf(lanes & (kAllLanes >> (kLanes - lanes_per_phase) << first))) {
      LaneMask& others = in_bank[offsets[lane] / unit % lanes_per_phase];
      bool is_new = true;
      for (const int other : LanesOf(others)) is_new = is_new && offsets[other] / unit != offsets[lane] / unit;
      if (is_new) others |= LaneBit(lane);
      busiest = std::max(busiest, std::popcount(others));
    }
    conflicts += busiest - 1;
  }
  return conflicts;
}

void CountSectors(Block& block, const Step& step, Access access, uint64_t sectors, uint64_t used_bytes) {
  if (block.kernel->strict) {
    if (access.reads) block.counters[kGlobalSectorsRead] += sectors;
    if (access.writes) block.counters[kGlobalSectorsWritten] += sectors;
  }
  if (Profile* const profile = block.environment.profile) {
    if (access.reads) profile->AddSectors(step, false, sectors, used_bytes);
    if (access.writes) profile->AddSectors(step, true, sectors, used_bytes);
  }
}

void NoteBytes(const Block& block, const Step& step, Access access, uint64_t address, uint32_t bytes) {
  if (Profile* const profile = block.environment.profile) {
    if (access.reads) profile->AddBytes(step, false, address, bytes);
    if (access.writes) profile->AddBytes(step, true, address, bytes);
  }
}

}  // namespace

void CountTransactions(Warp& warp, const Step& step) {
  Block& block = *warp.block;
  const Access access = AccessOf(step);
  const Block::Addresses& resolved = block.addresses[access.table];
  PerLane<uint32_t> shared_offsets;
  LaneMask shared_lanes = 0;
  PerLane<uint64_t> sectors;
  PerLane<uint32_t> used;  // A bit for each byte of the sector.
  int sector_count = 0;
  for (const int lane : LanesOf(warp.active)) {
    if (const uint64_t address = resolved.global[lane]; address != 0) {
      int i = sector_count - 1;
      while (i >= 0 && sectors[i] != address / kSectorBytes) --i;
      if (i < 0) {
        i = sector_count++;
        sectors[i] = address / kSectorBytes;
        used[i] = 0;
      }
      used[i] |= ((uint64_t{1} << step.bytes) - 1) << address % kSectorBytes;
      NoteBytes(block, step, access, address, step.bytes);
    } else if (const uint64_t offset = SharedOffset(block, resolved.host[lane]); offset < block.shared.size) {
      shared_offsets[lane] = offset;
      shared_lanes |= LaneBit(lane);
    }
  }
  if (shared_lanes != 0) {
    const uint64_t conflicts = CountBankConflicts(shared_offsets, shared_lanes, step.bytes);
    if (block.kernel->strict) block.counters[kSharedBankConflicts] += conflicts;
    if (block.environment.profile != nullptr) block.environment.profile->AddBankConflicts(step, conflicts);
  }
  if (sector_count == 0) return;
  uint64_t used_bytes = 0;
  for (int i = 0; i < sector_count; ++i) used_bytes += std::popcount(used[i]);
  CountSectors(block, step, access, sector_count, used_bytes);
}

void CountRange(Block& block, const Step& step, uint64_t address, uint32_t bytes, Access access) {
  CountSectors(block, step, access, RoundUp(address + bytes, kSectorBytes) / kSectorBytes - address / kSectorBytes,
               bytes);
  NoteBytes(block, step, access, address, bytes);
}

}  // namespace mydev::sim
