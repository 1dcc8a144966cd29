// Special functions on compute types, named after Inductor's ops. This file has those of probability, and includes the
// rest. CUDA's own functions are used where it has them.
#pragma once

#include "csrc/cuda/kernels/special_bessel.cuh"
#include "csrc/cuda/kernels/special_gamma.cuh"
#include "csrc/cuda/kernels/special_polynomials.cuh"

namespace mydev::device {

// clang-format off
template <class T> MYDEV_INLINE T erfcx(T x) { return ::erfcx(x); }
template <class T> MYDEV_INLINE T ndtr(T x) { return ::normcdf(x); }
template <class T> MYDEV_INLINE T ndtri(T p) { return ::normcdfinv(p); }
template <class T> MYDEV_INLINE T xlogy(T x, T y) { return x == 0 && !isnan(y) ? 0 : x * log(y); }
template <class T> MYDEV_INLINE T xlog1py(T x, T y) { return x == 0 && !isnan(y) ? 0 : x * log1p(y); }
template <class T> MYDEV_INLINE T entr(T x) { return x < 0 ? lowest<T>() : xlogy(-x, x); }
// clang-format on

template <class T>
MYDEV_INLINE T log_ndtr(T x) {
  const T t = x * T(kSqrtHalf);
  return x < -1 ? log(erfcx(-t) / 2) - t * t : log1p(-erfc(t) / 2);
}

template <class T>
MYDEV_INLINE T sinc(T x) {
  const T angle = x * Real<T>(kPi);
  return x == T(0) ? T(1) : sin(angle) / angle;
}

}  // namespace mydev::device
