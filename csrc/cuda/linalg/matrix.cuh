// One matrix of a batch, as a block sees it.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/linalg/matrix_params.h"

namespace mydev::device {

// The padding keeps rows and columns alike free of bank conflicts.
template <class T>
using SquareTile = T[kPanelWidth][kPanelWidth + 1];

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;
  int rows;
  int columns;

  MYDEV_INLINE T& operator()(int row, int column = 0) const { return data[row * row_stride + column * column_stride]; }

  // The block's threads share the calls of visit(row, column), in the order of memory.
  template <class Visit>
  MYDEV_INLINE void for_each(Visit visit) const {
    const bool by_rows = column_stride < row_stride;
    const unsigned inner = by_rows ? columns : rows, count = rows * columns;
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
      const int fast = i % inner, slow = i / inner;
      visit(by_rows ? slow : fast, by_rows ? fast : slow);
    }
  }
};

template <class T>
MYDEV_INLINE Matrix<T> matrix_at(const Matrices& batch, int64_t index) {
  return {static_cast<T*>(batch.data) + index * batch.batch_stride, batch.row_stride, batch.column_stride, batch.rows,
          batch.columns};
}

// Has `factor` work on the block's matrix: on a copy in dynamic shared memory if `staged`, else where it lies.
template <class T, class Factor>
MYDEV_INLINE void with_panel(const Matrices& batch, bool staged, Factor factor) {
  extern __shared__ __align__(16) uint8_t panel_shared[];
  const Matrix<T> home = matrix_at<T>(batch, blockIdx.x);
  Matrix<T> panel = home;
  if (staged) {
    panel = {reinterpret_cast<T*>(panel_shared), 1, home.rows | 1, home.rows, home.columns};
    home.for_each([&](int i, int j) { panel(i, j) = home(i, j); });
    __syncthreads();
  }
  factor(panel);
  if (staged) {
    __syncthreads();
    home.for_each([&](int i, int j) { home(i, j) = panel(i, j); });
  }
}

// What LAPACK compares to choose a pivot.
template <class T>
MYDEV_INLINE Real<T> one_norm(T x) {
  if constexpr (is_complex<T>) {
    return abs(x.re) + abs(x.im);
  } else {
    return abs(x);
  }
}

// The first of the largest elements of a column, from row `first` on. The whole block calls it.
template <class T>
MYDEV_INLINE Indexed<Real<T>> largest_in_column(const Matrix<T>& a, int first, int column) {
  using Largest = ArgMax<Real<T>>;
  Indexed<Real<T>> largest = {0, first};
  for (int i = first + threadIdx.x; i < a.rows; i += blockDim.x) {
    largest = Largest::combine(largest, {one_norm(a(i, column)), i});
  }
  return block_reduce<Largest>(largest);
}

// a(i, column) -= term(i) from row `first` on, by one warp. The compiler would not move a load above an earlier store.
template <class T, class Term>
MYDEV_INLINE void subtract_from_column(const Matrix<T>& a, int first, int column, Term term) {
  constexpr int kInFlight = 32 / sizeof(T);
  int i = first + threadIdx.x % 32;
  for (; i + 32 * (kInFlight - 1) < a.rows; i += 32 * kInFlight) {
    T values[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) values[k] = a(i + 32 * k, column) - term(i + 32 * k);
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) a(i + 32 * k, column) = values[k];
  }
#pragma unroll 1
  for (; i < a.rows; i += 32) a(i, column) -= term(i);
}

template <class T>
MYDEV_INLINE void swap_values(T& a, T& b) {
  const T old_a = a;
  a = b;
  b = old_a;
}

}  // namespace mydev::device
