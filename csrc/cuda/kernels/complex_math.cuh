// Elementary functions of complex numbers, with the branch cuts of C99. Include math.cuh, which has the real ones.
#pragma once

#include "csrc/cuda/kernels/complex.cuh"

namespace mydev::device {

template <class T>
MYDEV_INLINE Complex<T> times_i(Complex<T> z) {
  return {-z.im, z.re};
}
template <class T>
MYDEV_INLINE Complex<T> over_i(Complex<T> z) {
  return {z.im, -z.re};
}

template <class T>
MYDEV_INLINE Complex<T> polar(T magnitude, T angle) {
  return {magnitude * ::cos(angle), magnitude * ::sin(angle)};
}

template <class T>
MYDEV_INLINE Complex<T> exp(Complex<T> z) {
  const T magnitude = ::exp(z.re);
  if (z.im == 0 || magnitude == 0) return {magnitude, ::copysign(T(0), z.im)};
  return polar(magnitude, z.im);
}

template <class T>
MYDEV_INLINE Complex<T> exp2(Complex<T> z) {
  return exp(z * T(0.693147180559945309417));
}

template <class T>
MYDEV_INLINE Complex<T> expm1(Complex<T> z) {
  const Complex<T> half_turn = polar(T(1), z.im / 2);
  const T versine = 2 * half_turn.im * half_turn.im;
  return {::expm1(z.re) * (1 - versine) - versine, ::exp(z.re) * 2 * half_turn.re * half_turn.im};
}

template <class T>
MYDEV_INLINE Complex<T> log(Complex<T> z) {
  return {::log(::hypot(z.re, z.im)), ::atan2(z.im, z.re)};
}

template <class T>
MYDEV_INLINE Complex<T> log2(Complex<T> z) {
  return log(z) * T(1.44269504088896340736);
}

template <class T>
MYDEV_INLINE Complex<T> log10(Complex<T> z) {
  return log(z) * T(0.434294481903251827651);
}

template <class T>
MYDEV_INLINE Complex<T> log1p(Complex<T> z) {
  Complex<T> result = log(Complex<T>(1 + z.re, z.im));
  if (::fabs(z.re) + ::fabs(z.im) < T(0.5)) result.re = ::log1p(z.re * (2 + z.re) + z.im * z.im) / 2;
  return result;
}

template <class T>
MYDEV_INLINE Complex<T> sqrt(Complex<T> z) {
  if (::isinf(z.im)) return {highest<T>(), z.im};
  if (z.re == 0 && z.im == 0) return {T(0), z.im};
  const T larger = ::sqrt(::fabs(z.re) / 2 + ::hypot(z.re / 2, z.im / 2));
  const T smaller = ::fabs(z.im) / (2 * larger);
  return z.re >= 0 ? Complex<T>(larger, ::copysign(smaller, z.im)) : Complex<T>(smaller, ::copysign(larger, z.im));
}

template <class T>
MYDEV_INLINE Complex<T> rsqrt(Complex<T> z) {
  return Complex<T>(1) / sqrt(z);
}

template <class T>
MYDEV_INLINE Complex<T> complex_pow(Complex<T> base, Complex<T> exponent) {
  if (exponent == Complex<T>(0)) return T(1);
  if (base == Complex<T>(0) && exponent.re > 0) return T(0);
  return exp(exponent * log(base));
}

template <class T>
MYDEV_INLINE Complex<T> sinh(Complex<T> z) {
  const Complex<T> turn = polar(T(1), z.im);
  return {::sinh(z.re) * turn.re, z.im == 0 ? z.im : ::cosh(z.re) * turn.im};
}

template <class T>
MYDEV_INLINE Complex<T> cosh(Complex<T> z) {
  const Complex<T> turn = polar(T(1), z.im);
  return {::cosh(z.re) * turn.re, z.im == 0 ? z.im : ::sinh(z.re) * turn.im};
}

template <class T>
MYDEV_INLINE Complex<T> tanh(Complex<T> z) {
  const Complex<T> turn = polar(T(1), z.im);
  // Past this the real part has saturated, and soon the squares below would overflow.
  if (::fabs(z.re) > 20) return {::copysign(T(1), z.re), 4 * turn.re * turn.im * ::exp(-2 * ::fabs(z.re))};
  const T growth = ::sinh(z.re);
  return Complex<T>(growth * ::cosh(z.re), turn.re * turn.im) / (growth * growth + turn.re * turn.re);
}

// The inverses follow Kahan, "Branch Cuts for Complex Elementary Functions": products of square roots do not cancel.
template <class T>
MYDEV_INLINE Complex<T> asin(Complex<T> z) {
  const Complex<T> a = sqrt(Complex<T>(1 - z.re, -z.im));
  const Complex<T> b = sqrt(Complex<T>(1 + z.re, z.im));
  return {::atan2(z.re, (a * b).re), ::asinh((conj(a) * b).im)};
}

template <class T>
MYDEV_INLINE Complex<T> acos(Complex<T> z) {
  const Complex<T> a = sqrt(Complex<T>(1 - z.re, -z.im));
  const Complex<T> b = sqrt(Complex<T>(1 + z.re, z.im));
  return {2 * ::atan2(a.re, b.re), ::asinh((conj(b) * a).im)};
}

template <class T>
MYDEV_INLINE Complex<T> acosh(Complex<T> z) {
  const Complex<T> angle = acos(z);
  return {::fabs(angle.im), ::copysign(angle.re, z.im)};
}

template <class T>
MYDEV_INLINE Complex<T> atanh(Complex<T> z) {
  const T x = ::fabs(z.re);
  const T distance = ::hypot(1 - x, z.im);
  return {::copysign(::log1p(4 * (x / distance) / distance) / 4, z.re),
          ::atan2(2 * z.im, (1 - x) * (1 + x) - z.im * z.im) / 2};
}

// clang-format off
template <class T> MYDEV_INLINE Complex<T> sin(Complex<T> z) { return over_i(sinh(times_i(z))); }
template <class T> MYDEV_INLINE Complex<T> cos(Complex<T> z) { return cosh(times_i(z)); }
template <class T> MYDEV_INLINE Complex<T> tan(Complex<T> z) { return over_i(tanh(times_i(z))); }
template <class T> MYDEV_INLINE Complex<T> asinh(Complex<T> z) { return over_i(asin(times_i(z))); }
template <class T> MYDEV_INLINE Complex<T> atan(Complex<T> z) { return over_i(atanh(times_i(z))); }
// clang-format on

}  // namespace mydev::device
