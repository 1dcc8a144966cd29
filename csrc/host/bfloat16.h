// bfloat16 as an element type of the loops: the high half of a float32.
#pragma once

#include <cstdint>

#include "csrc/host/simd.h"

namespace mydev::host {

struct BFloat16 {
  MYDEV_INLINE explicit operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

  uint16_t bits;
};

template <class V>
inline Vec<V> Load(const BFloat16* from) {
  return V::LoadHighHalves(from);
}

// Rounds to nearest, ties to even. Rounding could carry a NaN into an infinity or a zero.
template <class V>
inline void Store(BFloat16* to, Vec<V> value) {
  const auto bits = reinterpret_cast<Vec<V, uint32_t>>(value);
  const Vec<V, uint32_t> rounded = bits + 0x7fff + (bits >> 16 & 1);
  const auto is_nan = reinterpret_cast<Vec<V, int32_t>>(bits & 0x7fffffff) > 0x7f800000;
  V::StoreHighHalves(to, reinterpret_cast<Vec<V>>(is_nan ? 0x7fc00000 : rounded));
}

}  // namespace mydev::host
