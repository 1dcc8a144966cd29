// L D adjoint(L), or L D transpose(L), where D has blocks of order 1 and 2. Both pivots of a block of order 2 are
// negative.
#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/linalg/matrix.cuh"

namespace mydev::device {

template <class T>
struct TwoValues {
  T first;
  T second;
};

// A Hermitian or symmetric matrix, kept in its lower triangle.
template <class T>
struct LowerHalf : Matrix<T> {
  bool hermitian;

  MYDEV_INLINE T mirror(T x) const { return hermitian ? conj(x) : x; }
  MYDEV_INLINE T diagonal(int k) const { return hermitian ? T(cast<Real<T>>((*this)(k, k))) : (*this)(k, k); }

  // Solves with the diagonal block at k. Of one of order 2 the largest element is off the diagonal, and scales the
  // rest.
  MYDEV_INLINE TwoValues<T> divide(int k, int order, TwoValues<T> b) const {
    if (order == 1) return {b.first / diagonal(k), T(0)};
    const T below = (*this)(k + 1, k), above = mirror(below);
    const T p = diagonal(k) / above, q = diagonal(k + 1) / below, x = b.first / above, y = b.second / below;
    const T determinant = p * q - T(1);
    return {(q * x - y) / determinant, (p * y - x) / determinant};
  }
};

struct LdlPivot {
  int row;  // Changes places with the block's last.
  int order;
  bool singular;
};

template <class T>
MYDEV_INLINE LdlPivot choose_ldl_pivot(const LowerHalf<T>& a, int k) {
  using R = Real<T>;
  constexpr R kAlpha = 0.6403882032022076;  // (1 + sqrt(17)) / 8 gives the least bound on growth.
  const R own = one_norm(a.diagonal(k));
  const Indexed<R> below = largest_in_column(a, k + 1, k);
  if (isnan(own) || (own == 0 && below.value == 0)) return {k, 1, true};
  if (own >= kAlpha * below.value) return {k, 1, false};
  const int row = below.index;
  R in_row = 0;
  for (int j = k + threadIdx.x; j < a.rows; j += blockDim.x) {
    if (j != row) in_row = maximum(in_row, one_norm(a(max(j, row), min(j, row))));
  }
  in_row = block_reduce<Max<R>>(in_row);
  if (own >= kAlpha * below.value * (below.value / in_row)) return {k, 1, false};
  return {row, one_norm(a.diagonal(row)) >= kAlpha * in_row ? 1 : 2, false};
}

// Exchanges rows and columns p < q of the matrix that starts at k.
template <class T>
MYDEV_INLINE void swap_symmetrically(const LowerHalf<T>& a, int k, int p, int q) {
  for (int i = k + threadIdx.x; i < a.rows; i += blockDim.x) {
    if (i < p) {
      swap_values(a(p, i), a(q, i));
    } else if (i == p) {
      swap_values(a(p, p), a(q, q));
    } else if (i <= q) {
      const T in_column = a.mirror(a(i, p)), in_row = a.mirror(a(q, i < q ? i : p));
      a(i, p) = in_row;
      if (i < q) a(q, i) = in_column;
    } else {
      swap_values(a(i, p), a(i, q));
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxPanelThreads)
    factor_ldl(Matrices batch, bool staged, Matrices all_pivots, Matrices infos, bool hermitian) {
  const Matrix<int32_t> pivots = matrix_at<int32_t>(all_pivots, blockIdx.x);
  const int thread = threadIdx.x;
  int32_t info = 0;
  with_panel<T>(batch, staged, [&](const Matrix<T>& matrix) {
    const LowerHalf<T> a = {matrix, hermitian};
    for (int k = 0; k < a.rows;) {
      const LdlPivot pivot = choose_ldl_pivot(a, k);
      const int last = k + pivot.order - 1;
      if (pivot.singular && info == 0) info = k + 1;
      if (thread < pivot.order) pivots(k + thread) = pivot.order == 1 ? pivot.row + 1 : -pivot.row - 1;
      __syncthreads();
      if (pivot.row != last) swap_symmetrically(a, k, last, pivot.row);
      __syncthreads();
      if (!pivot.singular) {
        const auto multipliers = [&](int i) {
          return a.divide(k, pivot.order, {a.mirror(a(i, k)), a.mirror(a(i, last))});
        };
        for (int j = last + 1 + thread / 32; j < a.rows; j += blockDim.x / 32) {
          const TwoValues<T> factors = multipliers(j);
          subtract_from_column(a, j, j, [&](int i) { return a(i, k) * factors.first + a(i, last) * factors.second; });
        }
        __syncthreads();
        for (int i = last + 1 + thread; i < a.rows; i += blockDim.x) {
          const TwoValues<T> factors = multipliers(i);
          a(i, k) = a.mirror(factors.first);
          if (last != k) a(i, last) = a.mirror(factors.second);
        }
      }
      k = last + 1;
    }
    __syncthreads();
    for (int k = thread; k < a.rows; k += blockDim.x) a(k, k) = a.diagonal(k);
  });
  if (thread == 0) matrix_at<int32_t>(infos, blockIdx.x)(0) = info;
}

// A block is a warp, and solves one column of `sides`.
template <class T>
__global__ void __launch_bounds__(32)
    solve_ldl(Matrices factors, Matrices all_pivots, Matrices sides, bool hermitian, ErrorSink bad_pivot) {
  const int index = blockIdx.x / sides.columns, lane = threadIdx.x, n = factors.rows;
  const LowerHalf<T> a = {matrix_at<T>(factors, index), hermitian};
  const Matrix<int32_t> pivots = matrix_at<int32_t>(all_pivots, index);
  Matrix<T> b = matrix_at<T>(sides, index);
  b.data = &b(0, blockIdx.x % sides.columns);

  for (int k = 0; k < n;) {
    const int pivot = pivots(k), order = pivot < 0 ? 2 : 1, last = k + order - 1;
    if (pivot == 0 || pivot > n || pivot < -n || last == n || pivots(last) != pivot) {
      return report_error(bad_pivot, pivot, n);
    }
    if (lane == 0) swap_values(b(last), b(abs(pivot) - 1));
    __syncwarp();
    const TwoValues<T> known = {b(k), last == k ? T(0) : b(last)};
    subtract_from_column(b, last + 1, 0, [&](int i) { return a(i, k) * known.first + a(i, last) * known.second; });
    __syncwarp();
    const TwoValues<T> divided = a.divide(k, order, known);
    if (lane < order) b(k + lane) = lane == 0 ? divided.first : divided.second;
    k = last + 1;
  }
  for (int last = n - 1; last >= 0;) {
    const int pivot = pivots(last), k = pivot < 0 ? last - 1 : last;
    __syncwarp();
    for (int j = k; j <= last; ++j) {
      T dot = 0;
      for (int i = last + 1 + lane; i < n; i += 32) dot += a.mirror(a(i, j)) * b(i);
      dot = warp_reduce<Sum<T>>(dot);
      if (lane == 0) b(j) -= dot;
    }
    __syncwarp();
    if (lane == 0) swap_values(b(last), b(abs(pivot) - 1));
    last = k - 1;
  }
}

}  // namespace mydev::device
