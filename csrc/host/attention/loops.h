#pragma once

#include <cstdint>

#include "csrc/host/attention/kernels.h"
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

template <class V, class T>
float Exponentiate(float* scores, int64_t size, float scale, const void* mask_data, RunningSoftmax& softmax) {
  const auto* mask = static_cast<const T*>(mask_data);
  constexpr float kMinusInfinity = -__builtin_inff();
  Vec<V> largest = V::Broadcast(softmax.max);
  ForEachChunk<V>(size, [&](auto chunk) {
    const Vec<V> score = V::MultiplyAdd(chunk.Read(scores), V::Broadcast(scale), mask ? chunk.Read(mask) : Vec<V>{});
    chunk.Write(scores, score);
    const Vec<V> padded = chunk.Pad(score, kMinusInfinity);
    largest = padded > largest ? padded : largest;
  });
  const float max = V::Largest(largest);
  // While everything is masked, the weights are zero and not exp(-inf + inf).
  const float shift = max == kMinusInfinity ? 0 : max;
  Vec<V> sum = {};
  ForEachChunk<V>(size, [&](auto chunk) {
    const Vec<V> weight = chunk.Pad(ExpOfNegative<V>(chunk.Read(scores) - shift), 0);
    chunk.Write(scores, weight);
    sum += weight;
  });
  const float correction = ExpOfNegative<V>(V::Broadcast(softmax.max - shift))[0];
  softmax = {max, softmax.sum * correction + V::Sum(sum)};
  return correction;
}

template <class V>
void Blend(float* total, float factor, const float* addend, int64_t size) {
  ForEachChunk<V>(size, [=](auto chunk) {
    chunk.Write(total, V::MultiplyAdd(chunk.Read(total), V::Broadcast(factor), chunk.Read(addend)));
  });
}

template <class V>
void SoftmaxGradient(const float* weights, float mean, float scale, float* gradient, int64_t size) {
  ForEachChunk<V>(
      size, [=](auto chunk) { chunk.Write(gradient, chunk.Read(weights) * (chunk.Read(gradient) - mean) * scale); });
}

template <class V, class T>
inline constexpr AttentionKernels kAttentionKernels = {
    .exponentiate = Exponentiate<V, T>,
    .blend = Blend<V>,
    .softmax_gradient = SoftmaxGradient<V>,
};

}  // namespace mydev::host
