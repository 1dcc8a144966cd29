#pragma once

#include <cstdint>

#include "csrc/host/optim/kernels.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// A decay of zero is skipped, since it would make NaN of an infinite parameter.
template <class V>
MYDEV_INLINE Vec<V> WithDecay(Vec<V> gradient, Vec<V> parameter, float decay) {
  return decay == 0 ? gradient : V::MultiplyAdd(parameter, V::Broadcast(decay), gradient);
}

template <class V>
void Sgd(SgdStep step, float* parameter, const float* gradient, float* velocity, int64_t size) {
  ForEachChunk<V>(size, [=](auto chunk) {
    const Vec<V> p = chunk.Read(parameter);
    Vec<V> g = WithDecay<V>(chunk.Read(gradient), p, step.weight_decay);
    if (velocity != nullptr) {
      const Vec<V> momentum = V::Broadcast(step.momentum);
      const Vec<V> v = step.is_first ? g : V::MultiplyAdd(chunk.Read(velocity), momentum, g * step.gradient_share);
      chunk.Write(velocity, v);
      g = step.nesterov ? V::MultiplyAdd(v, momentum, g) : v;
    }
    chunk.Write(parameter, V::MultiplyAdd(g, V::Broadcast(-step.learning_rate), p));
  });
}

template <class V>
void Adam(AdamStep step, float* parameter, const float* gradient, float* mean, float* mean_square, int64_t size) {
  // As lerp does, start from the nearer end.
  const bool is_near_mean = step.one_minus_beta1 < 0.5F;
  const Vec<V> weight = V::Broadcast(is_near_mean ? step.one_minus_beta1 : step.one_minus_beta1 - 1);
  ForEachChunk<V>(size, [=](auto chunk) {
    const Vec<V> p = chunk.Read(parameter);
    const Vec<V> g = WithDecay<V>(chunk.Read(gradient), p, step.weight_decay);
    const Vec<V> old_mean = chunk.Read(mean);
    const Vec<V> m = V::MultiplyAdd(g - old_mean, weight, is_near_mean ? old_mean : g);
    const Vec<V> v = V::MultiplyAdd(g * step.one_minus_beta2, g, chunk.Read(mean_square) * step.beta2);
    const Vec<V> update = m * -step.step_size / (V::SquareRoot(v) / step.root_of_correction + step.epsilon);
    chunk.Write(mean, m);
    chunk.Write(mean_square, v);
    chunk.Write(parameter, V::MultiplyAdd(p, V::Broadcast(step.decay_factor), update));
  });
}

template <class V>
inline constexpr OptimKernels kOptimKernels = {
    .sgd = Sgd<V>,
    .adam = Adam<V>,
};

}  // namespace mydev::host
