#pragma once

#include "csrc/cuda/linalg/matrix.cuh"

namespace mydev::device {

// Factors the square of one panel, which starts at row `first` of its matrix. A block is a warp, with a lane for each
// row.
template <class T>
__global__ void __launch_bounds__(kPanelWidth) factor_cholesky(Matrices squares, Matrices infos, int first) {
  __shared__ SquareTile<T> a;
  const Matrix<T> square = matrix_at<T>(squares, blockIdx.x);
  int32_t& info = matrix_at<int32_t>(infos, blockIdx.x)(0);
  const int lane = threadIdx.x;
  int32_t failed_minor = first > 0 ? info : 0;
  square.for_each([&](int i, int j) { a[i][j] = square(i, j); });
  __syncwarp();
  for (int j = 0; j < square.rows && failed_minor == 0; ++j) {
    const bool has_element = lane >= j && lane < square.rows;
    T rest = 0;
    if (has_element) {
      rest = a[lane][j];
      for (int k = 0; k < j; ++k) rest -= a[lane][k] * conj(a[j][k]);
    }
    const Real<T> pivot = shuffle_from(cast<Real<T>>(rest), j);
    if (pivot > 0) {
      rest = lane == j ? T(sqrt(pivot)) : rest / sqrt(pivot);
    } else {
      failed_minor = first + j + 1;
    }
    if (has_element) a[lane][j] = rest;
    __syncwarp();
  }
  square.for_each([&](int i, int j) { square(i, j) = a[i][j]; });
  if (lane == 0) info = failed_minor;
}

}  // namespace mydev::device
