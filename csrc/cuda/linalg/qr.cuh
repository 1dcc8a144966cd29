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
        subtract_from_column(a, j, column, [&](int i) { return v(i) * dot; });
      }
      __syncthreads();
    }
  });
}

// Finds the reflectors of a panel from its factors Q and R (Ballard and others, 2014). With signs S that keep the
// pivots from being small, their vectors are the L of Q - S = L U, and the triangle that goes with them is S R. This
// does the top square: that of the panel holds R, and that of Q is left with U. A block is a warp, with a lane for each
// column.
template <class T>
__global__ void __launch_bounds__(kPanelWidth) recover_reflectors(Matrices tops, Matrices tops_of_q, Matrices taus) {
  __shared__ SquareTile<T> lu;
  const Matrix<T> top = matrix_at<T>(tops, blockIdx.x), q = matrix_at<T>(tops_of_q, blockIdx.x);
  const int lane = threadIdx.x, n = q.rows;
  q.for_each([&](int i, int j) { lu[i][j] = q(i, j); });
  for (int j = 0; j < n; ++j) {
    __syncwarp();
    const Real<T> sign = -copysign(Real<T>(1), cast<Real<T>>(lu[j][j]));
    const T pivot = lu[j][j] - T(sign);
    if (lane > j && lane < n) top(lane, j) = lu[lane][j] = lu[lane][j] / pivot;
    __syncwarp();
    if (lane < j || lane >= n) continue;
    top(j, lane) = top(j, lane) * sign;
    q(j, lane) = lane == j ? pivot : lu[j][lane];
    if (lane == j) {
      matrix_at<T>(taus, blockIdx.x)(j) = pivot * -sign;
    } else {
      for (int i = j + 1; i < n; ++i) lu[i][lane] -= lu[i][j] * lu[j][lane];
    }
  }
}

template <class T>
MYDEV_INLINE T upper_part(T element, int64_t below_diagonal) {
  return below_diagonal > 0 ? T(0) : element;
}

// For the elementwise loop: an element of v, and of tau adjoint(v).
template <class T>
MYDEV_INLINE T expand_reflector(T stored, T tau, int64_t below_diagonal, bool adjoint, T& weighted) {
  const T element = below_diagonal > 0 ? stored : T(below_diagonal == 0);
  weighted = (adjoint ? conj(tau) : tau) * conj(element);
  return element;
}

}  // namespace mydev::device
