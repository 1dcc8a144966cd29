// The steps around float arithmetic. Narrow formats are widened to f32, computed there and rounded back.
#pragma once

#include "csrc/sim/isa/decoder.h"
#include "csrc/sim/isa/small_float.h"

namespace mydev::sim {

// Calls visit(T{}) with the type that a widened value has.
template <class Visit>
Value WithFloat(Value value, Visit visit) {
  return value.width == Width::k64 ? visit(double{}) : visit(float{});
}

// Element `half` (0 unless the type is packed) as an f32 or f64, flushed if `ftz`.
Value Widen(Decoder& d, Value bits, Type type, int half, bool ftz);
// Rounds an f32 or f64 to one element of a format narrower than f32.
Value Narrow(Decoder& d, Value value, Type type, Rounding rounding, bool saturate_finite);
Value PackPair(Decoder& d, Value low, Value high, int element_bits);
// Flushes a subnormal f32 or f16.
Value Flush(Decoder& d, Value value, Type type);
// Applies .sat and .relu.
Value Clamp(Decoder& d, Value value, bool saturate, bool relu);
// Later steps round this way, until it is set back to kNearestEven.
void SetRounding(Decoder& d, Rounding rounding);

}  // namespace mydev::sim
