#pragma once

#include "csrc/cuda/linalg/matrix.cuh"

namespace mydev::device {

// Substitution with a triangle of one panel. A block is a warp, and each lane solves one column of `sides`.
template <class T>
__global__ void __launch_bounds__(kPanelWidth)
    solve_triangle(Matrices triangles, Matrices sides, bool upper, bool unit) {
  __shared__ SquareTile<T> a, x;
  const unsigned tiles = (sides.columns - 1) / kPanelWidth + 1;
  const int first = blockIdx.x % tiles * kPanelWidth, lane = threadIdx.x;
  const Matrix<T> triangle = matrix_at<T>(triangles, blockIdx.x / tiles);
  Matrix<T> b = matrix_at<T>(sides, blockIdx.x / tiles);
  b.data = &b(0, first);
  b.columns = min(b.columns - first, kPanelWidth);

  // In reverse order, an upper triangle is a lower one.
  const auto place = [&](int i) { return upper ? b.rows - 1 - i : i; };
  triangle.for_each([&](int i, int j) { a[place(i)][place(j)] = triangle(i, j); });
  b.for_each([&](int i, int j) { x[place(i)][j] = b(i, j); });
  __syncwarp();
  if (lane < b.columns) {
    for (int i = 0; i < b.rows; ++i) {
      T rest = x[i][lane];
      for (int k = 0; k < i; ++k) rest -= a[i][k] * x[k][lane];
      x[i][lane] = unit ? rest : rest / a[i][i];
    }
  }
  __syncwarp();
  b.for_each([&](int i, int j) { b(i, j) = x[place(i)][j]; });
}

}  // namespace mydev::device
