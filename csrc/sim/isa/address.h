// The first half of every memory instruction: a step that checks each lane's address and finds its host bytes.
#pragma once

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {

// Held in Step::mode by the steps of a memory instruction.
struct Access {
  Space space : 3;
  bool reads : 1;
  bool writes : 1;
  uint8_t table : 3;  // Which of Block::addresses it uses.
};

inline Access AccessOf(const Step& step) { return std::bit_cast<Access>(step.mode); }

struct Ordering {
  bool synchronizes = false;  // Volatile, relaxed or stronger.
  bool releases = false;
  bool leaves_block = true;  // Its scope is wider than .cta.
};

// Takes the memory order and scope.
Ordering TakeOrdering(Decoder& d);
// Tells the race detectors of a fence, or of the one that a releasing access starts with.
void EmitRelease(Decoder& d, Ordering ordering);
void TakeCacheHints(Decoder& d);

struct Address {
  Value base;
  uint64_t offset = 0;
  Space space = Space::kGeneric;
};

Address ReadAddress(Decoder& d, const Operand& operand, Space space);
// Afterwards, inactive lanes hold some address that is safe to read. Returns the access with the address's space.
Access EmitResolve(Decoder& d, const Address& address, int bytes, Access access);
// Emits a step that describes the same access.
Step& EmitAccess(Decoder& d, Handler handler, std::span<const Value> results, std::span<const Value> inputs, int bytes,
                 Access access);
// Whether the kernel watches for races and the access may be to shared or global memory.
bool IsWatched(Decoder& d, Access access);
// If so, reports the resolved access to the race detectors.
void EmitWatch(Decoder& d, int bytes, Access access, RaceDetector::Access kind);

// One lane's host bytes, or a fault. Counts them and, in global memory, watches them as an access of their own.
char* Translate(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes, Access access);
// Tells the race detector, if `host` lies in shared memory.
void Watch(Warp& warp, const Step& step, int lane, const char* host, RaceDetector::Access access);
// Tells whichever detector watches the lane's resolved address.
void WatchResolved(Warp& warp, const Step& step, int lane, RaceDetector::Access access);

}  // namespace mydev::sim
