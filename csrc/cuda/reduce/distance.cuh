#pragma once

#include "csrc/cuda/reduce/reduce.cuh"

namespace mydev::device {

// The gradient of the distance between rows, with respect to `a`.
template <class T>
struct DistanceGradOp : NormParams, FoldOp<T, Sum<T>> {
  MYDEV_INLINE T map(int64_t, T a, T b, T grad, T distance) const {
    const T difference = a - b, magnitude = ::fabs(difference);
    if (p == 0 || difference == 0 || distance == 0) return 0;
    if (p == 2) return grad * difference / distance;
    const T signed_grad = difference > 0 ? grad : -grad;
    if (p == 1) return signed_grad;
    if (p == highest<double>()) return magnitude == distance ? signed_grad : T(0);
    return signed_grad * ::pow(magnitude / distance, T(p - 1));
  }
};

template <class T>
MYDEV_INLINE T difference_of_products(T a, T b, T c, T d) {
  return a * b - c * d;
}

}  // namespace mydev::device
