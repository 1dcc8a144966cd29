#pragma once

#include <cstdint>

#include "csrc/host/attention/kernels.h"
#include "csrc/host/exp.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// Each pass takes all the rows, so that short ones overlap in the processor.
template <class V, class T>
void Exponentiate(const Scores& tile, RunningSoftmax* softmaxes, float* corrections) {
  static_assert(kMaxScoreRows <= V::kLanes);
  constexpr float kMinusInfinity = -__builtin_inff();
  const Vec<V> scale = V::Broadcast(tile.scale);
  float shifts[kMaxScoreRows];
  float drops[V::kLanes] = {};
  for (int r = 0; r < tile.rows; ++r) {
    float* const scores = tile.data + r * tile.stride;
    const T* const mask = tile.mask ? static_cast<const T*>(tile.mask) + r * tile.mask_stride : nullptr;
    Vec<V> largest = V::Broadcast(softmaxes[r].max);
    ForEachChunk<V>(Min(tile.keys, tile.visible + r), [&](auto chunk) {
      const Vec<V> score = V::MultiplyAdd(chunk.Read(scores), scale, mask ? chunk.Read(mask) : Vec<V>{});
      chunk.Write(scores, score);
      largest = V::Greater(chunk.Pad(score, kMinusInfinity), largest);
    });
    const float max = V::Largest(largest);
    // While everything is masked, the weights are zero and not exp(-inf + inf).
    shifts[r] = max == kMinusInfinity ? 0 : max;
    drops[r] = softmaxes[r].max - shifts[r];
    softmaxes[r].max = max;
  }
  const Vec<V> factors = ExpOfNegative<V>(Load<V>(drops));
  for (int r = 0; r < tile.rows; ++r) {
    float* const scores = tile.data + r * tile.stride;
    const int64_t visible = Min(tile.keys, tile.visible + r);
    Vec<V> sum = {};
    ForEachChunk<V>(visible, [&, shift = V::Broadcast(shifts[r])](auto chunk) {
      const Vec<V> weight = chunk.Pad(ExpOfNegative<V>(chunk.Read(scores) - shift), 0);
      chunk.Write(scores, weight);
      sum += weight;
    });
    for (int64_t key = visible; key < tile.keys; ++key) scores[key] = 0;
    corrections[r] = factors[r];
    softmaxes[r].sum = softmaxes[r].sum * factors[r] + V::Sum(sum);
  }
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
