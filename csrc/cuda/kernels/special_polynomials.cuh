// Orthogonal polynomials of degree n, which is truncated. Negative degrees give 0.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

// p(0) = 1, p(1) = `first`, and p(k + 1) = next(k, p(k), p(k - 1)).
template <class T, class Next>
MYDEV_INLINE T three_term_recurrence(T n, T first, Next next) {
  if (!(n > -1 && n < T(0x1p63))) return 0;
  if (n < 1) return 1;
  T previous = 1;
  T current = first;
  for (int64_t k = 1; k < int64_t(n) && !isnan(current); ++k) {
    const T following = next(T(k), current, previous);
    previous = current;
    current = following;
  }
  return current;
}

// The four kinds differ only in `first`. Inside [-1, 1], where nothing overflows to end a long recurrence, each is
// first * U(n - 1) - U(n - 2).
template <class T>
MYDEV_INLINE T chebyshev(T x, T n, T first) {
  if (!(abs(x) <= 1 && n > 8 && n < T(0x1p63))) {
    return three_term_recurrence(n, first, [&](T, T current, T previous) { return 2 * x * current - previous; });
  }
  const double degree = trunc(n);
  const double angle = acos(double{abs(x)});
  const auto second_kind = [&](double m) {
    const double magnitude = angle == 0 ? m + 1 : ::sinpi((m + 1) * angle / kPi) / ::sinpi(angle / kPi);
    return x < 0 && fmod(m, 2) != 0 ? -magnitude : magnitude;
  };
  return T(first * second_kind(degree - 1) - second_kind(degree - 2));
}

// clang-format off
template <class T> MYDEV_INLINE T chebyshev_polynomial_t(T x, T n) { return chebyshev(x, n, x); }
template <class T> MYDEV_INLINE T chebyshev_polynomial_u(T x, T n) { return chebyshev(x, n, 2 * x); }
template <class T> MYDEV_INLINE T chebyshev_polynomial_v(T x, T n) { return chebyshev(x, n, 2 * x - 1); }
template <class T> MYDEV_INLINE T chebyshev_polynomial_w(T x, T n) { return chebyshev(x, n, 2 * x + 1); }
template <class T> MYDEV_INLINE T shifted_chebyshev_polynomial_t(T x, T n) { return chebyshev_polynomial_t(2 * x - 1, n); }
template <class T> MYDEV_INLINE T shifted_chebyshev_polynomial_u(T x, T n) { return chebyshev_polynomial_u(2 * x - 1, n); }
template <class T> MYDEV_INLINE T shifted_chebyshev_polynomial_v(T x, T n) { return chebyshev_polynomial_v(2 * x - 1, n); }
template <class T> MYDEV_INLINE T shifted_chebyshev_polynomial_w(T x, T n) { return chebyshev_polynomial_w(2 * x - 1, n); }
// clang-format on

template <class T>
MYDEV_INLINE T hermite_polynomial_h(T x, T n) {
  return three_term_recurrence(n, 2 * x, [&](T k, T current, T previous) { return 2 * (x * current - k * previous); });
}

template <class T>
MYDEV_INLINE T hermite_polynomial_he(T x, T n) {
  return three_term_recurrence(n, x, [&](T k, T current, T previous) { return x * current - k * previous; });
}

template <class T>
MYDEV_INLINE T laguerre_polynomial_l(T x, T n) {
  return three_term_recurrence(
      n, 1 - x, [&](T k, T current, T previous) { return ((2 * k + (1 - x)) * current - k * previous) / (k + 1); });
}

template <class T>
MYDEV_INLINE T legendre_polynomial_p(T x, T n) {
  return three_term_recurrence(
      n, x, [&](T k, T current, T previous) { return ((2 * k + 1) * x * current - k * previous) / (k + 1); });
}

}  // namespace mydev::device
