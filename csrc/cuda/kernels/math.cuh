// Scalar math on compute types, named after Inductor's ops. Eager kernels, epilogues and generated code all call it.
// Activations are in activation.cuh, special functions in special.cuh.
#pragma once

#include "csrc/cuda/kernels/complex.cuh"

namespace mydev::device {

// clang-format off
template <class T> MYDEV_INLINE T add(T a, T b) { return a + b; }
template <class T> MYDEV_INLINE T sub(T a, T b) { return a - b; }
template <class T> MYDEV_INLINE T mul(T a, T b) { return a * b; }
template <class T> MYDEV_INLINE T truediv(T a, T b) { return a / b; }
template <class T> MYDEV_INLINE T neg(T x) { return -x; }
template <class T> MYDEV_INLINE T neg_conj(T x) { return -conj(x); }
template <class T> MYDEV_INLINE T add_scaled(T a, T b, T alpha) { return a + T(alpha * b); }
template <class T> MYDEV_INLINE T sub_scaled(T a, T b, T alpha) { return a - T(alpha * b); }

template <class T> MYDEV_INLINE bool eq(T a, T b) { return a == b; }
template <class T> MYDEV_INLINE bool ne(T a, T b) { return a != b; }
template <class T> MYDEV_INLINE bool lt(T a, T b) { return a < b; }
template <class T> MYDEV_INLINE bool le(T a, T b) { return a <= b; }
template <class T> MYDEV_INLINE bool gt(T a, T b) { return a > b; }
template <class T> MYDEV_INLINE bool ge(T a, T b) { return a >= b; }
template <class T> MYDEV_INLINE bool isnan(T x) { return x != x; }
template <class T> MYDEV_INLINE T where(bool condition, T a, T b) { return condition ? a : b; }

// NaN wins.
template <class T> MYDEV_INLINE T maximum(T a, T b) { return a > b || isnan(a) ? a : b; }
template <class T> MYDEV_INLINE T minimum(T a, T b) { return a < b || isnan(a) ? a : b; }

template <class T> MYDEV_INLINE T exp(T x) { return ::exp(x); }
template <class T> MYDEV_INLINE T log(T x) { return ::log(x); }
template <class T> MYDEV_INLINE T sqrt(T x) { return ::sqrt(x); }
template <class T> MYDEV_INLINE T rsqrt(T x) { return ::rsqrt(x); }
template <class T> MYDEV_INLINE T tanh(T x) { return ::tanh(x); }
template <class T> MYDEV_INLINE T sigmoid(T x) { return T(1) / (T(1) + exp(-x)); }
// clang-format on

template <class T>
MYDEV_INLINE Real<T> abs(T x) {
  if constexpr (is_complex<T>) {
    return ::hypot(x.re, x.im);
  } else if constexpr (is_floating<T>) {
    return ::fabs(x);
  } else {
    return is_signed<T> && x < T(0) ? T(0ull - x) : x;
  }
}

}  // namespace mydev::device
