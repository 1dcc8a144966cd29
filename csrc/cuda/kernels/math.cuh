// Scalar math on compute types, named after Inductor's ops. Eager kernels, epilogues and generated code all call it.
// Activations are in activation.cuh, special functions in special.cuh.
#pragma once

#include "csrc/cuda/kernels/complex_math.cuh"

namespace mydev::device {

constexpr double kPi = 3.14159265358979323846;
constexpr double kLn2 = 0.693147180559945309417;
constexpr double kSqrtHalf = 0.707106781186547524401;

// A parameter that converts to T instead of deciding it.
template <class T>
using Like = Conditional<true, T, void>;

// clang-format off
template <class T> MYDEV_INLINE T add(T a, T b) { return a + b; }
template <class T> MYDEV_INLINE T sub(T a, T b) { return a - b; }
template <class T> MYDEV_INLINE T mul(T a, T b) { return a * b; }
template <class T> MYDEV_INLINE T truediv(T a, T b) { return a / b; }
template <class T> MYDEV_INLINE T neg(T x) { return -x; }
template <class T> MYDEV_INLINE T neg_conj(T x) { return -conj(x); }
template <class T> MYDEV_INLINE T square(T x) { return x * x; }
template <class T> MYDEV_INLINE T reciprocal(T x) { return T(1) / x; }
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

template <class T> MYDEV_INLINE bool logical_not(T x) { return !cast<bool>(x); }
template <class A, class B> MYDEV_INLINE bool logical_and(A a, B b) { return cast<bool>(a) && cast<bool>(b); }
template <class A, class B> MYDEV_INLINE bool logical_or(A a, B b) { return cast<bool>(a) || cast<bool>(b); }
template <class A, class B> MYDEV_INLINE bool logical_xor(A a, B b) { return cast<bool>(a) != cast<bool>(b); }
template <class T> MYDEV_INLINE T bitwise_not(T x) { return is_same<T, bool> ? T(!x) : T(~x); }
template <class T> MYDEV_INLINE T bitwise_and(T a, T b) { return a & b; }
template <class T> MYDEV_INLINE T bitwise_or(T a, T b) { return a | b; }
template <class T> MYDEV_INLINE T bitwise_xor(T a, T b) { return a ^ b; }

// NaN wins.
template <class T> MYDEV_INLINE T maximum(T a, T b) { return a > b || isnan(a) ? a : b; }
template <class T> MYDEV_INLINE T minimum(T a, T b) { return a < b || isnan(a) ? a : b; }
template <class T> MYDEV_INLINE T clamp(T x, Like<T> low, Like<T> high) { return minimum(maximum(x, low), high); }
template <class T> MYDEV_INLINE T relu(T x) { return maximum(x, T(0)); }
// NaN loses.
template <class T> MYDEV_INLINE T fmax(T a, Like<T> b) { return a > b || isnan(b) ? a : b; }
template <class T> MYDEV_INLINE T fmin(T a, Like<T> b) { return a < b || isnan(b) ? a : b; }

template <class T> MYDEV_INLINE T exp(T x) { return ::exp(x); }
template <class T> MYDEV_INLINE T exp2(T x) { return ::exp2(x); }
template <class T> MYDEV_INLINE T expm1(T x) { return ::expm1(x); }
template <class T> MYDEV_INLINE T log(T x) { return ::log(x); }
template <class T> MYDEV_INLINE T log2(T x) { return ::log2(x); }
template <class T> MYDEV_INLINE T log10(T x) { return ::log10(x); }
template <class T> MYDEV_INLINE T log1p(T x) { return ::log1p(x); }
template <class T> MYDEV_INLINE T sqrt(T x) { return ::sqrt(x); }
template <class T> MYDEV_INLINE T rsqrt(T x) { return ::rsqrt(x); }
template <class T> MYDEV_INLINE T sin(T x) { return ::sin(x); }
template <class T> MYDEV_INLINE T cos(T x) { return ::cos(x); }
template <class T> MYDEV_INLINE T tan(T x) { return ::tan(x); }
template <class T> MYDEV_INLINE T asin(T x) { return ::asin(x); }
template <class T> MYDEV_INLINE T acos(T x) { return ::acos(x); }
template <class T> MYDEV_INLINE T atan(T x) { return ::atan(x); }
template <class T> MYDEV_INLINE T sinh(T x) { return ::sinh(x); }
template <class T> MYDEV_INLINE T cosh(T x) { return ::cosh(x); }
template <class T> MYDEV_INLINE T tanh(T x) { return ::tanh(x); }
template <class T> MYDEV_INLINE T asinh(T x) { return ::asinh(x); }
template <class T> MYDEV_INLINE T acosh(T x) { return ::acosh(x); }
template <class T> MYDEV_INLINE T atanh(T x) { return ::atanh(x); }
template <class T> MYDEV_INLINE T erf(T x) { return ::erf(x); }
template <class T> MYDEV_INLINE T erfc(T x) { return ::erfc(x); }
template <class T> MYDEV_INLINE T erfinv(T x) { return ::erfinv(x); }
template <class T> MYDEV_INLINE T lgamma(T x) { return ::lgamma(x); }
template <class T> MYDEV_INLINE T sigmoid(T x) { return T(1) / (T(1) + exp(-x)); }
template <class T> MYDEV_INLINE T atan2(T y, Like<T> x) { return ::atan2(y, x); }
template <class T> MYDEV_INLINE T hypot(T a, Like<T> b) { return ::hypot(a, b); }
template <class T> MYDEV_INLINE T copysign(T a, Like<T> b) { return ::copysign(a, b); }
template <class T> MYDEV_INLINE T nextafter(T from, Like<T> to) { return ::nextafter(from, to); }
template <class T> MYDEV_INLINE T frexp(T x, int32_t& exponent) { return ::frexp(x, &exponent); }

template <class T> MYDEV_INLINE T floor(T x) { if constexpr (is_integral<T>) return x; else return ::floor(x); }
template <class T> MYDEV_INLINE T ceil(T x) { if constexpr (is_integral<T>) return x; else return ::ceil(x); }
template <class T> MYDEV_INLINE T trunc(T x) { if constexpr (is_integral<T>) return x; else return ::trunc(x); }
// Ties go to the even neighbour, unlike C's round.
template <class T> MYDEV_INLINE T round(T x) { if constexpr (is_integral<T>) return x; else return ::rint(x); }
// clang-format on

template <class T>
MYDEV_INLINE bool is_negative(T x) {
  if constexpr (is_floating<T> || T(-1) < T(0)) return x < T(0);
  return false;
}

template <class T>
MYDEV_INLINE Real<T> abs(T x) {
  if constexpr (is_complex<T>) {
    return ::hypot(x.re, x.im);
  } else if constexpr (is_floating<T>) {
    return ::fabs(x);
  } else {
    return is_negative(x) ? T(0ull - x) : x;
  }
}

template <class T>
MYDEV_INLINE bool isinf(T x) {
  if constexpr (is_complex<T>) {
    return isinf(x.re) || isinf(x.im);
  } else {
    return is_floating<T> && abs(x) == highest<T>();
  }
}

template <class T>
MYDEV_INLINE bool signbit(T x) {
  if constexpr (is_floating<T>) {
    return ::signbit(x);
  } else {
    return is_negative(x);
  }
}

// Zero for NaN.
template <class T>
MYDEV_INLINE T sign(T x) {
  if constexpr (is_complex<T>) {
    return x == T(0) ? T(0) : x / abs(x);
  } else {
    return T(int{x > T(0)} - int{is_negative(x)});
  }
}

// Shifting by a negative count, or by the width or more, shifts everything out.
template <class T>
MYDEV_INLINE T bitwise_left_shift(T x, T count) {
  return static_cast<uint64_t>(count) < 8 * sizeof(T) ? T(static_cast<uint64_t>(x) << count) : T(0);
}

template <class T>
MYDEV_INLINE T bitwise_right_shift(T x, T count) {
  return static_cast<uint64_t>(count) < 8 * sizeof(T) ? T(x >> count) : T(-int{is_negative(x)});
}

template <class T>
MYDEV_INLINE T pow(T base, Like<T> exponent) {
  if constexpr (is_complex<T>) {
    return complex_pow(base, exponent);
  } else if constexpr (is_floating<T>) {
    return ::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != T(1) && base != T(-1)) return 0;
    using Unsigned = Conditional<sizeof(T) == 8, uint64_t, uint32_t>;
    Unsigned result = 1;
    for (Unsigned factor = base, bits = exponent; bits != 0; bits >>= 1, factor *= factor) {
      if (bits & 1) result *= factor;
    }
    return T(result);
  }
}

template <class T>
MYDEV_INLINE T truncdiv(T a, T b) {
  return trunc(T(a / b));
}

// Has the sign of the dividend.
template <class T>
MYDEV_INLINE T fmod(T a, Like<T> b) {
  if constexpr (is_floating<T>) {
    return ::fmod(a, b);
  } else {
    // The lowest integer over -1 overflows.
    return is_negative(b) && b == T(-1) ? T(0) : T(a % b);
  }
}

// Has the sign of the divisor.
template <class T>
MYDEV_INLINE T remainder(T a, Like<T> b) {
  const T rest = fmod(a, b);
  return rest != T(0) && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
}

// Python's a // b. For floats it agrees with the remainder, which floor(a / b) need not: 1 // 0.1 is 9.
template <class T>
MYDEV_INLINE T floordiv(T a, T b) {
  const T rest = fmod(a, b);
  const bool rounded_up = rest != T(0) && is_negative(rest) != is_negative(b);
  if constexpr (is_floating<T>) {
    if (b == 0) return a / b;
    const T quotient = (a - rest) / b - rounded_up;
    if (quotient == 0) return copysign(T(0), a / b);
    const T below = floor(quotient);
    return quotient - below > T(0.5) ? below + 1 : below;
  } else {
    return a / b - rounded_up;
  }
}

}  // namespace mydev::device
