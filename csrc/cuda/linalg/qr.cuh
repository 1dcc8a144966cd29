// A reflector is I - tau v adjoint(v), where v is 1 on the diagonal and stored below it.
#pragma once

#include "csrc/cuda/linalg/matrix.cuh"

namespace mydev::device {

// Replaces column j by the reflector that clears it below the diagonal, and returns tau. The whole block calls it.
template <class T>
MYDEV_INLINE T make_reflector(const Matrix<T>& a, int j) {
  using R = Real<T>;
  T head = a(j, j);
  const R largest_below = largest_in_column(a, j + 1, j).value;
  if (largest_below == 0 && head == conj(head)) return T(0);

  // In this unit, squares neither overflow nor vanish.
  const R unit = maximum(largest_below, abs(head));
  R squares = 0;
  for (int i = j + threadIdx.x; i < a.rows; i += blockDim.x) squares += squared_magnitude(a(i, j) / unit);
  head = head / unit;
  const R beta = -copysign(sqrt(block_reduce<Sum<R>>(squares)), cast<R>(head));
  __syncthreads();
  for (int i = j + threadIdx.x; i < a.rows; i += blockDim.x) {
    a(i, j) = i == j ? T(beta * unit) : a(i, j) / unit / (head - T(beta));
  }
  return (T(beta) - head) / beta;
}

// Factors a panel that is no wider than tall. A warp reflects a column at a time.
template <class T>
__global__ void __launch_bounds__(kMaxPanelThreads) factor_qr(Matrices panels, bool staged, Matrices taus) {
  const int lane = threadIdx.x % 32;
  with_panel<T>(panels, staged, [&](const Matrix<T>& a) {
    for (int j = 0; j < a.columns; ++j) {
      const T tau = make_reflector(a, j);
      if (threadIdx.x == 0) matrix_at<T>(taus, blockIdx.x)(j) = tau;
      if (tau == T(0)) continue;
      __syncthreads();
      const auto v = [&](int i) { return i == j ? T(1) : a(i, j); };
      for (int column = j + 1 + threadIdx.x / 32; column < a.columns; column += blockDim.x / 32) {
        T dot = 0;
        for (int i = j + lane; i < a.rows; i += 32) dot += conj(v(i)) * a(i, column);
        dot = conj(tau) * warp_reduce<Sum<T>>(dot);
        for (int i = j + lane; i < a.rows; i += 32) a(i, column) -= v(i) * dot;
      }
      __syncthreads();
    }
  });
}

// For the elementwise loop: an element of v, and of tau adjoint(v).
template <class T>
MYDEV_INLINE T expand_reflector(T stored, T tau, int64_t below_diagonal, bool adjoint, T& weighted) {
  const T element = below_diagonal > 0 ? stored : T(below_diagonal == 0);
  weighted = (adjoint ? conj(tau) : tau) * conj(element);
  return element;
}

}  // namespace mydev::device
