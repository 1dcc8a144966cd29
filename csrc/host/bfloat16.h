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
  Vec<V, uint16_t> halves;
  __builtin_memcpy(&halves, from, sizeof(halves));
  return reinterpret_cast<Vec<V>>(__builtin_convertvector(halves, Vec<V, uint32_t>) << 16);
}

// Rounds to nearest, ties to even. Rounding could carry a NaN into an infinity or a zero.
template <class V>
inline void Store(BFloat16* to, Vec<V> value) {
  const auto bits = reinterpret_cast<Vec<V, uint32_t>>(value);
  const Vec<V, uint32_t> rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const auto halves = __builtin_convertvector((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded, Vec<V, uint16_t>);
  __builtin_memcpy(to, &halves, sizeof(halves));
}

}  // namespace mydev::host
