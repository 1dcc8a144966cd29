#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/loss/nll_loss_params.h"
#include "csrc/cuda/reduce/reduce_loop.cuh"

namespace mydev::device {

MYDEV_INLINE bool nll_counts(int64_t target, const NllParams& params) {
  return target != params.ignored && check_index(target, params.classes, params.bad_target);
}

template <class T>
MYDEV_INLINE Compute<T> nll_weight(int64_t target, const NllParams& params) {
  return params.weights ? load(static_cast<const T*>(params.weights) + target * params.weight_stride) : 1;
}

// `scores` points at class 0 of one sample.
template <class T>
MYDEV_INLINE void nll_term(Compute<T>& loss, Compute<T>& weight, int64_t target, const T* scores,
                           const NllParams& params) {
  loss = weight = 0;
  if (!nll_counts(target, params)) return;
  weight = nll_weight<T>(target, params);
  loss = -weight * load(scores + target * params.class_stride);
}

template <class T>
struct NllTotalOp : NllTotalParams {
  using Combiner = Both<Sum<T>, Sum<T>>;
  MYDEV_INLINE typename Combiner::State map(int64_t, T loss, T weight) const { return {loss, weight}; }
  MYDEV_INLINE void finish(typename Combiner::State sums, auto* loss, auto* total_weight) const {
    store_result(loss, take_mean ? sums.first / sums.second : sums.first);
    store_result(total_weight, sums.second);
  }
};

// The gradient is zero to begin with.
template <class T>
MYDEV_INLINE void nll_grad(int64_t target, T* grad_scores, Compute<T> grad, Compute<T> divisor,
                           const NllParams& params) {
  if (!nll_counts(target, params)) return;
  grad_scores[target * params.class_stride] = cast<T>(-nll_weight<T>(target, params) * grad / divisor);
}

}  // namespace mydev::device
