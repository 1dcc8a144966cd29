// Softmax and its gradient: in one kernel along contiguous rows, or as a reduction and then an elementwise pass.
#pragma once

#include "csrc/cuda/norm/softmax_params.h"
#include "csrc/cuda/reduce/reduce_loop.cuh"
#include "csrc/cuda/reduce/rows.cuh"

namespace mydev::device {

// What a row's sum of exponentials contributes to each result.
template <class T>
MYDEV_INLINE T softmax_factor(T sum, SoftmaxKind kind) {
  if (kind == SoftmaxKind::kLog) return ::log(sum);
  return kind == SoftmaxKind::kSafe && sum == 0 ? T(0) : 1 / sum;
}

template <class T>
MYDEV_INLINE T softmax_element(T x, T max, T factor, SoftmaxKind kind) {
  return kind == SoftmaxKind::kLog ? x - max - factor : OnlineSoftmax<T>::exp_below(x, max) * factor;
}

template <class T>
MYDEV_INLINE T softmax_grad_term(T grad, T output, SoftmaxKind kind) {
  return kind == SoftmaxKind::kLog ? grad : grad * output;
}

// `sum` is the row's sum of softmax_grad_term.
template <class T>
MYDEV_INLINE T softmax_grad_element(T grad, T output, T sum, SoftmaxKind kind) {
  return kind == SoftmaxKind::kLog ? grad - ::exp(output) * sum : output * (grad - sum);
}

template <class T, class Out>
__global__ void __launch_bounds__(kMaxRowThreads)
    softmax_rows(const __grid_constant__ RowPlan plan, SoftmaxKind kind, const T* input, Out* out) {
  using C = Compute<T>;
  using Online = OnlineSoftmax<C>;
  constexpr int kWidth = kVectorWidth<T>;
  const StagedRow<T, 1> row(plan, input);

  C own_max = lowest<C>(), sum = 0;
  row.for_each([&](const auto& piece, auto& values) {
    auto& x = values[0];
    const C earlier_max = own_max;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (!piece.has(i)) x[i] = lowest<C>();
      own_max = ::fmax(own_max, x[i]);
    }
    sum *= Online::exp_below(earlier_max, own_max);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum += Online::exp_below(x[i], own_max);
  });
  const C max = row.template combine<Max<C>>(own_max);
  const C factor = softmax_factor(row.template combine<Sum<C>>(sum * Online::exp_below(own_max, max)), kind);

  row.for_each([&](const auto& piece, auto& values) {
#pragma unroll
    for (C& x : values[0].values) x = softmax_element(x, max, factor, kind);
    piece.write(row.of(out), values[0]);
  });
}

template <class T, class Out>
__global__ void __launch_bounds__(kMaxRowThreads)
    softmax_grad_rows(const __grid_constant__ RowPlan plan, SoftmaxKind kind, const T* grad, const T* output,
                      Out* out) {
  using C = Compute<T>;
  constexpr int kWidth = kVectorWidth<T>;
  const StagedRow<T, 2> row(plan, grad, output);

  C sum = 0;
  row.for_each([&](const auto&, auto& values) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum += softmax_grad_term(values[0][i], values[1][i], kind);
  });
  sum = row.template combine<Sum<C>>(sum);

  row.for_each([&](const auto& piece, auto& values) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[0][i] = softmax_grad_element(values[0][i], values[1][i], sum, kind);
    piece.write(row.of(out), values[0]);
  });
}

template <class T>
struct SoftmaxStatsOp {
  using Combiner = OnlineSoftmax<T>;
  SoftmaxKind kind;

  MYDEV_INLINE typename Combiner::State map(int64_t, T x) const { return Combiner::of(x); }
  MYDEV_INLINE void finish(typename Combiner::State state, T* max, T* factor) const {
    *max = state.max;
    *factor = softmax_factor(state.sum, kind);
  }
};

template <class T>
struct SoftmaxGradSumOp {
  using Combiner = Sum<T>;
  SoftmaxKind kind;

  MYDEV_INLINE T map(int64_t, T grad, T output) const { return softmax_grad_term(grad, output, kind); }
  MYDEV_INLINE void finish(T sum, T* out) const { *out = sum; }
};

}  // namespace mydev::device
