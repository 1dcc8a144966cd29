// Counts the sectors and bank conflicts of a watched launch's accesses.
#pragma once

#include "csrc/sim/isa/address.h"

namespace mydev::sim {

// At least the size of the block's shared memory if `host` is not in it.
inline uint64_t SharedOffset(const Block& block, const char* host) {
  return reinterpret_cast<uintptr_t>(host) - reinterpret_cast<uintptr_t>(block.shared.host);
}

// For the access of a warp that `step` has just resolved.
void CountTransactions(Warp& warp, const Step& step);
// For consecutive bytes of global memory.
void CountRange(Block& block, const Step& step, uint64_t address, uint32_t bytes, Access access);

}  // namespace mydev::sim
