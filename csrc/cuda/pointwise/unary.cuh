// Functions of one tensor that only eager ops need.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

// clang-format off
template <class T> MYDEV_INLINE T frac(T x) { return x - trunc(x); }
template <class T> MYDEV_INLINE bool isposinf(T x) { return isinf(x) && !is_negative(x); }
template <class T> MYDEV_INLINE bool isneginf(T x) { return isinf(x) && is_negative(x); }
template <class T> MYDEV_INLINE T round_to_fraction(T x, T scale) { return round(x * scale) / scale; }
template <class T> MYDEV_INLINE T round_to_multiple(T x, T scale) { return round(x / scale) * scale; }
// clang-format on

template <class T>
MYDEV_INLINE Real<T> angle(T x) {
  if constexpr (is_complex<T>) {
    return atan2(x.im, x.re);
  } else {
    return isnan(x) ? x : x < 0 ? T(kPi) : T(0);
  }
}

template <class T>
MYDEV_INLINE T nan_to_num(T x, T nan, T positive, T negative) {
  if constexpr (is_complex<T>) {
    return {nan_to_num(x.re, nan.re, positive.re, negative.re), nan_to_num(x.im, nan.re, positive.re, negative.re)};
  } else {
    return isnan(x) ? nan : !isinf(x) ? x : x > 0 ? positive : negative;
  }
}

}  // namespace mydev::device
