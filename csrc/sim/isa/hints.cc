// Instructions that tune a card's caches, registers and scheduling. The simulator has none of those to tune.
#include <cstring>

#include "csrc/sim/isa/address.h"

namespace mydev::sim {
namespace {

constexpr int kDiscardedBytes = 128;

// A grid starts only when the one before it has ended.
void DecodeGridDependency(Decoder& d) {
  d.RequireTarget(90);
  d.RequireOneOf({"launch_dependents", "wait"});
}

void DecodeSetMaxRegisters(Decoder& d) {
  d.RequireSpecificTarget();
  d.RequireOneOf({"inc", "dec"});
  d.Require(d.Take("sync") && d.Take("aligned") && d.Take("u32"));
  if (d.Immediate(0, 24, 256) % 8 != 0) d.Reject("setmaxnreg takes a multiple of 8");
}

// What is discarded has no value, which strict mode shows as it does for fresh memory.
void Discard(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) {
    const uint64_t address = warp.At<uint64_t>(step.slots[0])[lane] + step.immediate;
    char* const host = Translate(warp, step, lane, address, kDiscardedBytes, Access{.space = Space::kGlobal});
    if (warp.block->kernel->strict) std::memset(host, 0xff, kDiscardedBytes);
  }
}

template <bool kDiscards>
void DecodeCacheLine(Decoder& d) {
  d.RequireTarget(80);
  d.Take("global");
  d.Require(d.Take(kDiscards ? "L2" : "L2::evict_normal"));
  d.Immediate(1, kDiscardedBytes, kDiscardedBytes);
  const Address address = ReadAddress(d, d.operand(0), Space::kGlobal);
  d.Require(address.base.width == Width::k64);
  if (kDiscards) EmitAccess(d, Discard, {}, {&address.base, 1}, kDiscardedBytes, {}).immediate = address.offset;
}

}  // namespace

void AddHintOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"griddepcontrol", DecodeGridDependency},
                  {"setmaxnreg", DecodeSetMaxRegisters},
                  {"discard", DecodeCacheLine<true>},
                  {"applypriority", DecodeCacheLine<false>}});
}

}  // namespace mydev::sim
