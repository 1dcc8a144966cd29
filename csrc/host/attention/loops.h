#pragma once

#include <cstdint>

#include "csrc/host/attention/kernels.h"
#include "csrc/host/exp.h"
#include "csrc/host/simd.h"

namespace mydev::host {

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
