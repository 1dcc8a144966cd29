// The steps that batch, group and layer norm are made of, over any dimensions of any layout.
#pragma once

#include "csrc/cuda/norm/normalize_params.h"
#include "csrc/cuda/reduce/reduce_loop.cuh"

namespace mydev::device {

template <class T>
struct MomentsOp : MomentsParams {
  using Combiner = Welford<T>;
  using State = typename Combiner::State;
  static constexpr bool kAddsInBatches = true;

  // Of parts of equal size, each of which counts as one.
  MYDEV_INLINE State map(int64_t, T mean, T variance) const { return {mean, variance, 1}; }
  MYDEV_INLINE T spread_of(State state) const {
    const T variance = state.m2 / T(count);
    return gives_variance ? variance : variance == 0 && eps == 0 ? T(0) : 1 / ::sqrt(variance + T(eps));
  }
  MYDEV_INLINE void finish(State state, auto* mean, auto* spread, auto* running_mean, auto* running_variance) const {
    store_result(mean, state.mean);
    store_result(spread, spread_of(state));
    update(running_mean, state.mean);
    update(running_variance, state.m2 / T(count - 1));
  }
  MYDEV_INLINE void update(auto* running, T value) const {
    if (running) store_result(running, T(momentum) * value + T(1 - momentum) * load(running));
  }
};

// The sums of a gradient, and of the gradient times the normalised input.
template <class T>
struct GradSumsOp {
  using Combiner = Both<Sum<T>, Sum<T>>;
  using State = typename Combiner::State;

  MYDEV_INLINE State map(int64_t, T grad, T x, T mean, T rstd) const { return {grad, grad * (x - mean) * rstd}; }
  // Of such sums, weighted or not.
  MYDEV_INLINE State map(int64_t, T plain, T normalised, T weight = 1) const {
    return {plain * weight, normalised * weight};
  }
  MYDEV_INLINE void finish(State sums, auto* plain, auto* normalised) const {
    store_result(plain, sums.first);
    store_result(normalised, sums.second);
  }
};

template <class T>
struct UncentredGradSumsOp : GradSumsOp<T> {
  MYDEV_INLINE auto map(int64_t position, T grad, T x, T rstd) const {
    return GradSumsOp<T>::map(position, grad, x, 0, rstd);
  }
};

template <class T>
MYDEV_INLINE T normalize(T x, T mean, T rstd, T weight, T bias) {
  return (x - mean) * rstd * weight + bias;
}

template <class T>
MYDEV_INLINE T inverse_deviation(T variance, T eps) {
  return ::rsqrt(variance + eps);
}

template <class T>
MYDEV_INLINE T normalize_by_variance(T x, T mean, T variance, T weight, T bias, T eps) {
  return normalize(x, mean, inverse_deviation(variance, eps), weight, bias);
}

// The sums are GradSumsOp's, over the 1 / `share` elements that were normalised together. The weight goes inside if
// it varies among those, and then the sums are weighted; else outside.
template <class T>
MYDEV_INLINE T normalize_grad(T grad, T x, T mean, T rstd, T plain_sum, T normalised_sum, T share, T inner_weight,
                              T outer_weight) {
  return (grad * inner_weight - (plain_sum + (x - mean) * rstd * normalised_sum) * share) * rstd * outer_weight;
}

template <class T>
MYDEV_INLINE T normalize_frozen_grad(T grad, T rstd, T weight) {
  return grad * rstd * weight;
}

}  // namespace mydev::device
