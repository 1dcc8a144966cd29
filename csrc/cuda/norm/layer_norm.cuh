// Layer norm and, without the mean, RMS norm. P is the type of the parameters, S that of the saved statistics.
#pragma once

#include "csrc/cuda/reduce/rows.cuh"

namespace mydev::device {

template <class T, class P, class S>
__global__ void __launch_bounds__(kMaxRowThreads)
    layer_norm_rows(const __grid_constant__ RowPlan plan, const T* input, const P* weight, const P* bias, double eps,
                    T* out, S* means, S* rstds) {
  using C = Compute<T>;
  constexpr int kWidth = kVectorWidth<T>;
  weight = share_between_rows(plan, 0, weight);
  bias = share_between_rows(plan, 1, bias);
  const StagedRow<T, 1> row(plan, input);
  const C count = plan.columns;

  C mean = 0;
  if (means) {
    row.for_each([&](const auto&, auto& values) {
#pragma unroll
      for (const C x : values[0].values) mean += x;
    });
    mean = count == 0 ? C(0) : row.template combine<Sum<C>>(mean) / count;
  }
  C squares = 0;
  row.for_each([&](const auto& piece, auto& values) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) squares += piece.has(i) ? squared_magnitude(values[0][i] - mean) : C(0);
  });
  const C rstd = 1 / ::sqrt(row.template combine<Sum<C>>(squares) / count + C(eps));

  row.for_each([&](const auto& piece, auto& values) {
    const auto scale = piece.read_or(weight, C(1));
    const auto shift = piece.read_or(bias, C(0));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[0][i] = (values[0][i] - mean) * rstd * scale[i] + shift[i];
    piece.write(row.of(out), values[0]);
  });
  if (!row.is_leader()) return;
  if (means) means[row.index()] = cast<S>(mean);
  rstds[row.index()] = cast<S>(rstd);
}

template <class C>
struct RowMoments {
  C mean;
  C rstd;
};

// `row` holds the gradient and the input.
template <class T, class P, class S>
MYDEV_INLINE RowMoments<Compute<T>> write_input_grad(const RowPlan& plan, const StagedRow<T, 2>& row, const P* weight,
                                                     const S* means, const S* rstds, T* grad_input) {
  using C = Compute<T>;
  using Sums = Both<Sum<C>, Sum<C>>;
  constexpr int kWidth = kVectorWidth<T>;
  const C mean = row.read_once(means), rstd = row.read_once(rstds);

  auto sums = Sums::identity();
  row.for_each([&](const auto& piece, auto& values) {
    const auto scale = piece.read_or(weight, C(1));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const C scaled = values[0][i] * scale[i];
      sums = Sums::combine(sums, {scaled, scaled * (values[1][i] - mean)});
    }
  });
  sums = row.template combine<Sums>(sums);
  const C offset = means ? sums.first / C(plan.columns) : C(0);
  const C slope = sums.second * rstd * rstd / C(plan.columns);

  row.for_each([&](const auto& piece, auto& values) {
    const auto scale = piece.read_or(weight, C(1));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values[0][i] = rstd * (values[0][i] * scale[i] - offset - (values[1][i] - mean) * slope);
    }
    piece.write(row.of(grad_input), values[0]);
  });
  return {mean, rstd};
}

template <class T, class P, class S>
__global__ void __launch_bounds__(kMaxRowThreads)
    layer_norm_grad_rows(const __grid_constant__ RowPlan plan, const T* grad, const T* input, const P* weight,
                         const S* means, const S* rstds, T* grad_input) {
  weight = share_between_rows(plan, 0, weight);
  write_input_grad(plan, StagedRow<T, 2>(plan, grad, input), weight, means, rstds, grad_input);
}

// The same, but each block also gives a row of partial gradients of the bias and of the weight, while the rows are on
// the chip. A thread keeps the sums for one vector of columns.
template <class T, class P, class S>
__global__ void __launch_bounds__(kMaxRowThreads)
    layer_norm_all_grads_rows(const __grid_constant__ RowPlan plan, const T* grad, const T* input, const P* weight,
                              const S* means, const S* rstds, T* grad_input, Compute<T>* plain_sums,
                              Compute<T>* normalised_sums) {
  using Row = StagedRow<T, 2>;
  __shared__ RowMoments<Compute<T>> moments[kMaxSummedRows];
  weight = share_between_rows(plan, 0, weight);
  const int abreast = rows_abreast(plan);
  const bool has_columns = threadIdx.x * Row::kWidth < plan.columns;

  typename Row::Values plain = {}, normalised = {};
#pragma unroll 1
  for (int64_t first = int64_t{blockIdx.x} * abreast; first < plan.rows; first += int64_t{gridDim.x} * abreast) {
    const Row row(first, plan, grad, input);
    const auto own = write_input_grad(plan, row, weight, means, rstds, grad_input);
    if (row.is_leader()) moments[row.index() - first] = own;
    __syncthreads();
#pragma unroll 1
    for (int other = 0; has_columns && other < abreast && first + other < plan.rows; ++other) {
      const auto grads = row.in_block(0, other, threadIdx.x);
      const auto inputs = row.in_block(1, other, threadIdx.x);
      const auto [mean, rstd] = moments[other];
#pragma unroll
      for (int i = 0; i < Row::kWidth; ++i) {
        plain[i] += grads[i];
        normalised[i] += grads[i] * (inputs[i] - mean) * rstd;
      }
    }
    __syncthreads();
  }
  if (!has_columns) return;
  const int64_t offset = blockIdx.x * plan.columns + threadIdx.x * Row::kWidth;
  store_vector(plain_sums + offset, plain);
  store_vector(normalised_sums + offset, normalised);
}

}  // namespace mydev::device
