// How an asynchronous copy combines its bytes with those at its destination.
#pragma once

#include <span>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {

struct Reduction {
  enum Operation : uint8_t { kAdd, kMin, kMax, kIncrement, kDecrement, kAnd, kOr, kXor, kNone };

  static Operation Take(Decoder& d);
  bool SuitsType() const;
  // Updates each element atomically, or just copies.
  void Apply(char* target, std::span<const char> source) const;

  Operation operation = kNone;
  Type type;
};

}  // namespace mydev::sim
