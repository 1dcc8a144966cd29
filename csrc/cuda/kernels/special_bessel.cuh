// Bessel and Airy functions.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

// exp(-x) I(order, x) by Hankel's expansion, which from kLargeBesselArgument on reaches double's precision.
constexpr int kLargeBesselArgument = 30;

template <class T>
MYDEV_INLINE T large_scaled_bessel_i(int order, T x) {
  T sum = 0;
  T term = 1;
  for (int k = 1; sum + term != sum && k <= 20; ++k) {
    sum += term;
    term *= T(square(2 * k - 1) - 4 * order * order) / (8 * k * x);
  }
  return sum * rsqrt(x) * T(0.398942280401432677940);  // 1 / sqrt(2 pi)
}

// exp(x) K(order, x) is the integral of exp(x - x cosh t) cosh(order t), on which the trapezoid rule converges
// exponentially.
MYDEV_INLINE double scaled_bessel_k(double order, double x) {
  if (!(x > 0)) return x == 0 ? highest<double>() : quiet_nan<double>();
  if (isinf(x)) return 0;
  const double step = minimum(0.2, 0.6 * rsqrt(x));
  double sum = 0.5;
  for (int i = 1;; ++i) {
    const double half_sinh = sinh(i * step / 2);
    const double exponent = x * half_sinh * half_sinh * 2;
    if (exponent > 45) return sum * step;
    sum += exp(-exponent) * cosh(order * i * step);
  }
}

// clang-format off
template <class T> MYDEV_INLINE T bessel_j0(T x) { return ::j0(x); }
template <class T> MYDEV_INLINE T bessel_j1(T x) { return ::j1(x); }
template <class T> MYDEV_INLINE T bessel_y0(T x) { return ::y0(x); }
template <class T> MYDEV_INLINE T bessel_y1(T x) { return ::y1(x); }
template <class T> MYDEV_INLINE T i0(T x) { return ::cyl_bessel_i0(x); }
template <class T> MYDEV_INLINE T i1(T x) { return ::cyl_bessel_i1(x); }
template <class T> MYDEV_INLINE T modified_bessel_i0(T x) { return i0(x); }
template <class T> MYDEV_INLINE T modified_bessel_i1(T x) { return i1(x); }
template <class T> MYDEV_INLINE T scaled_modified_bessel_k0(T x) { return T(scaled_bessel_k(0, x)); }
template <class T> MYDEV_INLINE T scaled_modified_bessel_k1(T x) { return T(scaled_bessel_k(1, x)); }
template <class T> MYDEV_INLINE T modified_bessel_k0(T x) { return scaled_modified_bessel_k0(x) * exp(-x); }
template <class T> MYDEV_INLINE T modified_bessel_k1(T x) { return scaled_modified_bessel_k1(x) * exp(-x); }
template <class T> MYDEV_INLINE T spherical_bessel_j0(T x) { return x == 0 ? 1 : isinf(x) ? 0 : sin(x) / x; }
// clang-format on

template <class T>
MYDEV_INLINE T i0e(T x) {
  return abs(x) < kLargeBesselArgument ? i0(x) * exp(-abs(x)) : large_scaled_bessel_i(0, abs(x));
}

template <class T>
MYDEV_INLINE T i1e(T x) {
  return abs(x) < kLargeBesselArgument ? i1(x) * exp(-abs(x)) : copysign(large_scaled_bessel_i(1, abs(x)), x);
}

template <class T>
MYDEV_INLINE T kaiser_window(T index, T length, T beta) {
  const T middle = (length - 1) / 2;
  return i0(beta * sqrt(abs(1 - square((index - middle) / middle)))) / i0(beta);
}

// The Maclaurin series, which follows from y'' = x y.
MYDEV_INLINE double airy_near_zero(double x) {
  double from_value = 0.355028053887817239260;       // Ai(0)
  double from_slope = -0.258819403792806798405 * x;  // Ai'(0) x
  double sum = 0;
#pragma unroll 1
  for (int n = 3; n <= 120; n += 3) {
    sum += from_value + from_slope;
    from_value *= x * x * x / (n * (n - 1));
    from_slope *= x * x * x / (n * (n + 1));
  }
  return sum;
}

// Ai(-x) by its asymptotic series (DLMF 9.7.9), whose terms turn by a right angle each.
MYDEV_INLINE double airy_oscillating(double x, double phase) {
  Complex<double> sum(0);
  Complex<double> term(1);
#pragma unroll 1
  for (int k = 1; k <= 24; ++k) {
    sum += term;
    term = over_i(term) * ((6 * k - 5) * (6 * k - 1) / (72 * k * phase));
  }
  return (sum * polar(1.0, phase - kPi / 4)).re * rsqrt(kPi * sqrt(x));
}

template <class T>
MYDEV_INLINE T airy_ai(T value) {
  const double x = value;
  if (isinf(x)) return quiet_nan<T>();
  const double phase = abs(x) * sqrt(abs(x)) * 2 / 3;
  if (x > 2) return T(sqrt(x / 3) / kPi * scaled_bessel_k(1.0 / 3, phase) * exp(-phase));
  return T(x < -7 ? airy_oscillating(-x, phase) : airy_near_zero(x));
}

}  // namespace mydev::device
