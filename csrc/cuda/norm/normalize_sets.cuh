// Batch and group norm in one pass over memory: a block keeps a whole set in shared memory. P is the type of the
// parameters, the running statistics and their gradients.
#pragma once

#include "csrc/cuda/norm/normalize.cuh"
#include "csrc/cuda/norm/normalize_sets_params.h"
#include "csrc/cuda/reduce/rows.cuh"

namespace mydev::device {

// This block's set in kOperands tensors. As in StagedRow, a thread reads back only what it fetched itself.
template <class T, int kWidth, int kOperands>
class StagedSet {
 public:
  using Values = Vector<Compute<T>, kWidth>;

  template <class... Tensors>
  MYDEV_INLINE StagedSet(const SetPlan& plan, Tensors... tensors) : plan_(plan) {
    const T* const operands[] = {tensors...};
#pragma unroll 4
    for (int i = threadIdx.x; i < plan.vectors; i += blockDim.x) {
#pragma unroll
      for (int n = 0; n < kOperands; ++n) {
        if constexpr (kWidth == 1) {
          slot(n, i)->values[0] = operands[n][offset(i)];
        } else {
          start_staging(slot(n, i), RunPiece<kWidth>(0, kWidth), operands[n] + offset(i));
        }
      }
    }
    finish_staging();
  }

  MYDEV_INLINE int64_t offset(int vector) const {
    const int within = plan_.run_vectors.split(vector);
    return blockIdx.x * plan_.set_stride + vector * plan_.run_stride + within * kWidth;
  }

  // Calls visit(vector's number, values), where values[n] is from operand n.
  template <class Visit>
  MYDEV_INLINE void for_each(Visit visit) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < plan_.vectors; i += blockDim.x) {
      Values values[kOperands];
#pragma unroll
      for (int n = 0; n < kOperands; ++n) values[n] = load_vector<Compute<T>, kWidth>(slot(n, i)->values);
      visit(i, values);
    }
  }

  // The aligned shared memory after the operands.
  MYDEV_INLINE void* spare() const {
    return row_storage() + (kOperands * plan_.vectors * kWidth * sizeof(T) + 15) / 16 * 16;
  }

 private:
  MYDEV_INLINE Vector<T, kWidth>* slot(int operand, int vector) const {
    return reinterpret_cast<Vector<T, kWidth>*>(row_storage()) + operand * plan_.vectors + vector;
  }

  const SetPlan& plan_;
};

template <class T>
MYDEV_INLINE T* at_or_null(T* values, int index) {
  return values ? values + index : nullptr;
}

template <class T, class P, int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads)
    normalize_sets(const __grid_constant__ SetPlan plan, const __grid_constant__ MomentsOp<Compute<T>> op,
                   const T* input, const P* weight, const P* bias, T* out, Compute<T>* means, Compute<T>* rstds,
                   P* running_means, P* running_variances) {
  using C = Compute<T>;
  const StagedSet<T, kWidth, 1> set(plan, input);
  auto* const affine = static_cast<Vector<C, 2>*>(set.spare());
#pragma unroll 1
  for (int i = threadIdx.x; i < plan.channels; i += blockDim.x) {
    const int channel = blockIdx.x % plan.groups * plan.channels + i;
    affine[i] = {weight ? load(weight + channel) : C(1), bias ? load(bias + channel) : C(0)};
  }
  __syncthreads();

  typename Welford<C>::State moments = {0, 0, C(op.count)};
  set.for_each([&](int, auto& values) {
#pragma unroll
    for (const C x : values[0].values) moments.mean += x;
  });
  const C estimate = block_reduce<Sum<C>>(moments.mean) / moments.count;
  // The deviations' own sum takes out the rounding of the estimate: a constant set must normalise to exactly zero.
  using Sums = Both<Sum<C>, Sum<C>>;
  auto sums = Sums::identity();
  set.for_each([&](int, auto& values) {
#pragma unroll
    for (const C x : values[0].values) sums = Sums::combine(sums, {x - estimate, squared_magnitude(x - estimate)});
  });
  sums = block_reduce<Sums>(sums);
  const C correction = sums.first / moments.count;
  moments.mean = estimate + correction;
  moments.m2 = sums.second - sums.first * correction;
  if (moments.m2 < 0) moments.m2 = 0;
  const C rstd = op.spread_of(moments);

  set.for_each([&](int vector, auto& values) {
    const Vector<C, 2> by = affine[plan.channels == 1 ? 0 : plan.run_vectors.divide(vector)];
#pragma unroll
    for (C& x : values[0].values) x = normalize(x, moments.mean, rstd, by[0], by[1]);
    store_vector(out + set.offset(vector), values[0]);
  });
  if (threadIdx.x > 0) return;
  op.finish(moments, means + blockIdx.x, rstds + blockIdx.x, at_or_null(running_means, blockIdx.x),
            at_or_null(running_variances, blockIdx.x));
}

// For batch norm, whose sets are its channels.
template <class T, class P, int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads)
    normalize_sets_grad(const __grid_constant__ SetPlan plan, const T* grad, const T* input, const P* means,
                        const P* rstds, const P* weight, T* grad_input, P* grad_bias, P* grad_weight) {
  using C = Compute<T>;
  using Sums = typename GradSumsOp<C>::Combiner;
  const GradSumsOp<C> op;
  const StagedSet<T, kWidth, 2> set(plan, grad, input);
  // One thread asks, since the set may have few more elements than the block has threads.
  auto& given = *static_cast<Vector<C, 4>*>(set.spare());
  if (threadIdx.x == 0) {
    given = {load(means + blockIdx.x), load(rstds + blockIdx.x), weight ? load(weight + blockIdx.x) : C(1)};
  }
  __syncthreads();
  const C mean = given[0], rstd = given[1], scale = given[2];

  auto sums = Sums::identity();
  set.for_each([&](int, auto& values) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums = Sums::combine(sums, op.map(0, values[0][i], values[1][i], mean, rstd));
  });
  sums = block_reduce<Sums>(sums);

  const C share = 1 / C(plan.vectors * kWidth);
  set.for_each([&](int vector, auto& values) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values[0][i] =
          normalize_grad(values[0][i], values[1][i], mean, rstd, sums.first, sums.second, share, C(1), scale);
    }
    store_vector(grad_input + set.offset(vector), values[0]);
  });
  if (threadIdx.x == 0) op.finish(sums, at_or_null(grad_bias, blockIdx.x), at_or_null(grad_weight, blockIdx.x));
}

}  // namespace mydev::device
