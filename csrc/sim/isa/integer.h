// From a PTX integer type to the C++ type of its register: both call visit(T{}).
#pragma once

#include <cstdint>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {

template <class Visit>
auto WithBits(Type type, Visit visit) {
  return type.bytes == 8 ? visit(uint64_t{}) : visit(uint32_t{});
}

template <class Visit>
auto WithInteger(Type type, Visit visit) {
  if (!type.is_signed()) return WithBits(type, visit);
  return type.bytes == 8 ? visit(int64_t{}) : visit(int32_t{});
}

enum LogicOperation : uint8_t { kAnd, kOr, kXor };

// Works on predicates too.
Value Logic(Decoder& d, LogicOperation operation, Value a, Value b);

}  // namespace mydev::sim
