#pragma once

#include <cstdint>

#include "csrc/host/simd.h"

namespace mydev::host {

// exp(x) for x <= 0 or NaN, within two units in the last place. Results that would be subnormal are zero.
template <class V>
inline Vec<V> ExpOfNegative(Vec<V> x) {
  // Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr float kLn2Low = 0x1.7f7d1cp-20F;
  const Vec<V> rounded = V::MultiplyAdd(x, V::Broadcast(0x1.715476p0F), V::Broadcast(kRounder));
  const Vec<V> power = rounded - kRounder;
  const Vec<V> rest = V::MultiplyAdd(power, V::Broadcast(-kLn2Low), V::MultiplyAdd(power, V::Broadcast(-kLn2High), x));
  constexpr float kTaylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  Vec<V> series = V::Broadcast(1.F / 5040);
  MYDEV_UNROLL for (const float coefficient : kTaylor) series = V::MultiplyAdd(series, rest, V::Broadcast(coefficient));
  const Vec<V> two_to_power = reinterpret_cast<Vec<V>>(reinterpret_cast<Vec<V, uint32_t>>(rounded) << 23);
  return x < -87.F ? Vec<V>{} : series * two_to_power;
}

}  // namespace mydev::host
