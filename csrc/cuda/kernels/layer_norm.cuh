// Layer norm and, without the mean, RMS norm. P is the type of the parameters, S that of the saved statistics.
#pragma once

#include "csrc/cuda/kernels/rows.cuh"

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

template <class T, class P, class S>
__global__ void __launch_bounds__(kMaxRowThreads)
    layer_norm_grad_rows(const __grid_constant__ RowPlan plan, const T* grad, const T* input, const P* weight,
                         const S* means, const S* rstds, T* grad_input) {
  using C = Compute<T>;
  using Sums = Both<Sum<C>, Sum<C>>;
  constexpr int kWidth = kVectorWidth<T>;
  weight = share_between_rows(plan, 0, weight);
  const StagedRow<T, 2> row(plan, grad, input);
  const C mean = means && row.exists() ? load(means + row.index()) : C(0);
  const C rstd = row.exists() ? load(rstds + row.index()) : C(0);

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
}

}  // namespace mydev::device
