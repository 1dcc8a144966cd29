#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/linalg/matrix.cuh"

namespace mydev::device {

// Gaussian elimination of a panel that starts at row `first` of its matrix, and is no wider than tall.
template <class T>
__global__ void __launch_bounds__(kMaxPanelThreads)
    factor_lu(Matrices panels, bool staged, Matrices all_pivots, Matrices infos, int first, bool pivoting) {
  const Matrix<int32_t> pivots = matrix_at<int32_t>(all_pivots, blockIdx.x);
  int32_t& info = matrix_at<int32_t>(infos, blockIdx.x)(0);
  const int thread = threadIdx.x;
  if (thread == 0 && first == 0) info = 0;
  with_panel<T>(panels, staged, [&](const Matrix<T>& a) {
    for (int j = 0; j < a.columns; ++j) {
      const int row = pivoting ? largest_in_column(a, j, j).index : j;
      __syncthreads();
      if (row != j && thread < a.columns) swap_values(a(j, thread), a(row, thread));
      __syncthreads();
      const T pivot = a(j, j);
      if (thread == 0) {
        pivots(first + j) = first + row + 1;
        if (pivot == T(0) && info == 0) info = first + j + 1;
      }
      if (pivot != T(0)) {
        for (int i = j + 1 + thread; i < a.rows; i += blockDim.x) a(i, j) = a(i, j) / pivot;
      }
      __syncthreads();
      for (int column = j + 1 + thread / 32; column < a.columns; column += blockDim.x / 32) {
        const T above = a(j, column);
        subtract_from_column(a, j + 1, column, [&](int i) { return a(i, j) * above; });
      }
      __syncthreads();
    }
  });
}

// A thread for each column of each matrix. The pivots are those of the rows from `first` on.
template <class T>
__global__ void swap_rows(Matrices batch, int64_t all_columns, Matrices all_pivots, int first, bool undo,
                          ErrorSink bad_pivot) {
  const int64_t position = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (position >= all_columns) return;
  const Matrix<T> a = matrix_at<T>(batch, position / batch.columns);
  const Matrix<int32_t> pivots = matrix_at<int32_t>(all_pivots, position / batch.columns);
  const int column = position % batch.columns;
  for (int step = 0; step < pivots.rows; ++step) {
    const int i = undo ? pivots.rows - 1 - step : step, pivot = pivots(i);
    if (pivot < 1 || pivot > a.rows) return report_error(bad_pivot, pivot, a.rows);
    if (pivot - 1 != first + i) swap_values(a(first + i, column), a(pivot - 1, column));
  }
}

}  // namespace mydev::device
