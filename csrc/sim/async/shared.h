// Addresses in the shared memory of a cluster, for instructions that find their operands lane by lane.
#pragma once

#include "csrc/sim/isa/address.h"

namespace mydev::sim {

struct SharedPlace {
  char* host() const { return block->shared.host + offset; }

  Block* block;
  uint32_t offset;
};

// The generic address that an [operand] in `space` stands for.
Value ReadGenericAddress(Decoder& d, const Operand& operand, Space space);
// Faults unless the bytes at a generic address are aligned and lie in the shared memory of a running block.
SharedPlace LocateShared(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes, uint32_t alignment);
// The same place in the cluster's block of that rank, for a generic or a shared::cluster address.
uint64_t MapToBlock(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t rank);

}  // namespace mydev::sim
