// Passes over a kernel's steps, once their labels are resolved.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "csrc/sim/exec/kernel.h"

namespace mydev::sim {

enum class Width : uint8_t { kPredicate, k32, k64 };

struct VirtualRegister {
  Width width;
  bool temporary;  // Lives within one PTX instruction.
};

// How a step uses its slots, which hold virtual registers until the layout is done.
struct SlotUse {
  uint8_t results = 0;
  uint8_t total = 0;
};

std::vector<uint32_t> RankSteps(const std::vector<Step>& steps);
// Returns the size of the register file.
uint32_t AllocateRegisters(std::vector<Step>& steps, const std::vector<SlotUse>& uses,
                           const std::vector<VirtualRegister>& registers);
// The most 32-bit values that a thread holds across a branch or barrier. Must come before AllocateRegisters.
// Also fills in Kernel::live_registers.
uint32_t EstimateRegisters(std::vector<Step>& steps, const std::vector<SlotUse>& uses,
                           const std::vector<VirtualRegister>& registers, std::vector<uint32_t>& live_at_step);

inline bool EndsBlock(const Step& step) {
  return step.flow == Flow::kJump || step.flow == Flow::kBranch || step.flow == Flow::kExit;
}
inline bool IsGuarded(const Step& step) { return step.flow == Flow::kIfGuard || step.flow == Flow::kUnlessGuard; }

// Calls visit(slot, is_result) for each register of a step, inputs first.
template <class Visit>
void ForEachRegister(Step& step, SlotUse use, Visit visit) {
  if ((IsGuarded(step) || step.flow == Flow::kBranch) && (step.guard & kConstantSlot) == 0) visit(step.guard, false);
  for (int i = use.total - 1; i >= 0; --i) {
    if ((step.slots[i] & kConstantSlot) == 0) visit(step.slots[i], i < use.results);
  }
}

}  // namespace mydev::sim
