#pragma once

#include "csrc/host/exp.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class V>
MYDEV_INLINE Vec<V> MinusMagnitude(Vec<V> x) {
  return reinterpret_cast<Vec<V>>(reinterpret_cast<Vec<V, uint32_t>>(x) | 0x80000000U);
}

template <class V>
MYDEV_INLINE Vec<V> Clamp(Vec<V> x, float low, float high) {
  return V::Lesser(V::Broadcast(high), V::Greater(V::Broadcast(low), x));
}

// x * sigmoid(gate).
template <class V>
MYDEV_INLINE Vec<V> Gated(Vec<V> x, Vec<V> gate) {
  // The root of exp(-|gate|), which itself would underflow before the result does.
  const Vec<V> root = ExpOfNegative<V>(MinusMagnitude<V>(gate) * 0.5F);
  return (gate < 0 ? x * root * root : x) / V::MultiplyAdd(root, root, V::Broadcast(1));
}

template <class V>
MYDEV_INLINE Vec<V> Hardswish(Vec<V> x) {
  return x * (Clamp<V>(x + 3.F, 0, 6) * (1.F / 6));
}

template <class V>
MYDEV_INLINE Vec<V> Gelu(Vec<V> x) {
  // A minimax fit of log(erfc(-t / sqrt(2))) / t for t <= 0, which leaves the normal distribution within 3e-8.
  constexpr float kFit[] = {-1.63281908e-5F, -8.12267403e-5F, 1.9830887e-4F, 5.01332707e-3F,
                            3.64554642e-2F,  -0.318281165F,   0.797886807F};
  const Vec<V> t = MinusMagnitude<V>(x);
  Vec<V> series = V::Broadcast(-9.89964719e-7F);
  MYDEV_UNROLL for (const float coefficient : kFit) series = V::MultiplyAdd(series, t, V::Broadcast(coefficient));
  const Vec<V> tail = ExpOfNegative<V>(series * t) * 0.5F;
  return x * (x < 0 ? tail : 1.F - tail);
}

template <class V>
MYDEV_INLINE Vec<V> TanhGelu(Vec<V> x) {
  constexpr float kSlope = 1.59576912F;  // 2 * sqrt(2 / pi)
  return Gated<V>(x, x * V::MultiplyAdd(x * x, V::Broadcast(0.044715F * kSlope), V::Broadcast(kSlope)));
}

}  // namespace mydev::host
