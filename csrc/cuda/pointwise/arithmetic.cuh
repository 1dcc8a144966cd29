// Arithmetic that only eager ops need: compiled graphs decompose it into the ops of math.cuh.
#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

// clang-format off
template <class T> MYDEV_INLINE T addcmul(T x, T a, T b, T scale) { return x + scale * a * b; }
template <class T> MYDEV_INLINE T addcdiv(T x, T a, T b, T scale) { return x + scale * a / b; }
template <class T> MYDEV_INLINE T cube(T x) { return x * x * x; }
template <class T> MYDEV_INLINE T inverse_square(T x) { return reciprocal(x * x); }
template <class T> MYDEV_INLINE T power_of(T exponent, T base) { return pow(base, exponent); }
template <class T> MYDEV_INLINE T heaviside(T x, T at_zero) { return x == T(0) ? at_zero : T(x > T(0)); }
template <class T> MYDEV_INLINE Complex<T> make_complex(T real, T imaginary) { return {real, imaginary}; }
// clang-format on

template <class T>
MYDEV_INLINE T add_clamped(T a, T b, T alpha, T low, T high) {
  return clamp(add_scaled(a, b, alpha), low, high);
}

// Starting from the nearer end makes both ends exact.
template <class T>
MYDEV_INLINE T lerp(T start, T end, T weight) {
  return abs(weight) < Real<T>(0.5) ? start + weight * (end - start) : end - (end - start) * (T(1) - weight);
}

template <class T>
MYDEV_INLINE T nonzero_divisor(T divisor, const ErrorSink& sink) {
  if (divisor != 0) return divisor;
  report_error(sink);
  return 1;
}

// clang-format off
template <class T> MYDEV_INLINE T truncdiv(T a, T b, const ErrorSink& sink) { return truncdiv(a, nonzero_divisor(b, sink)); }
template <class T> MYDEV_INLINE T floordiv(T a, T b, const ErrorSink& sink) { return floordiv(a, nonzero_divisor(b, sink)); }
template <class T> MYDEV_INLINE T fmod(T a, T b, const ErrorSink& sink) { return fmod(a, nonzero_divisor(b, sink)); }
template <class T> MYDEV_INLINE T remainder(T a, T b, const ErrorSink& sink) { return remainder(a, nonzero_divisor(b, sink)); }
// clang-format on

template <class T>
MYDEV_INLINE T gcd(T a, T b) {
  for (a = abs(a), b = abs(b); b != 0;) {
    const T rest = fmod(a, b);
    a = b;
    b = rest;
  }
  return a;
}

template <class T>
MYDEV_INLINE T lcm(T a, T b) {
  const T divisor = gcd(a, b);
  return divisor == 0 ? T(0) : T(abs(a / divisor * b));
}

template <class T>
MYDEV_INLINE T logaddexp(T a, T b) {
  const Real<T> a_size = cast<Real<T>>(a);
  const Real<T> b_size = cast<Real<T>>(b);
  if (isinf(a_size) && a == b) return a;
  const T larger = a_size > b_size ? a : b;
  const T smaller = a_size > b_size ? b : a;
  return larger + log1p(exp(smaller - larger));
}

template <class T>
MYDEV_INLINE T logaddexp2(T a, T b) {
  if (isinf(a) && a == b) return a;
  return maximum(a, b) + log1p(exp2(-abs(a - b))) * T(1 / kLn2);
}

// Steps by the spacing of a 16-bit Storage type, which float's nextafter would not.
template <class Storage>
MYDEV_INLINE float nextafter_in(float from, float to) {
  if (isnan(from) || isnan(to)) return from + to;
  if (from == to) return to;
  Storage next = cast<Storage>(from == 0 ? copysign(0.0f, to) : from);
  next.bits += from == 0 || (to > from) == (from > 0) ? 1 : -1;
  return next.to_float();
}

}  // namespace mydev::device
