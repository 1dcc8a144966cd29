// Losses that compare each element with its target, and their gradients. `norm` undoes a mean.
#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

template <class T>
MYDEV_INLINE T mse(T x, T target) {
  return square(x - target);
}

template <class T>
MYDEV_INLINE T mse_backward(T x, T target, T grad, T norm) {
  return norm * (x - target) * grad;
}

template <class T>
MYDEV_INLINE T smooth_l1(T x, T target, T beta) {
  const T distance = abs(x - target);
  return distance < beta ? distance * distance / (2 * beta) : distance - beta / 2;
}

template <class T>
MYDEV_INLINE T smooth_l1_backward(T x, T target, T grad, T norm, T beta) {
  const T error = x - target;
  return norm * grad * (abs(error) >= beta ? sign(error) : error / beta);
}

template <class T>
MYDEV_INLINE T huber(T x, T target, T delta) {
  const T distance = abs(x - target);
  return distance < delta ? distance * distance / 2 : delta * (distance - delta / 2);
}

template <class T>
MYDEV_INLINE T huber_backward(T x, T target, T grad, T norm, T delta) {
  return norm * grad * clamp(x - target, -delta, delta);
}

// PyTorch bounds the logarithms and the divisor, so that a confident mistake costs a finite amount.
template <class T>
MYDEV_INLINE T binary_cross_entropy(T x, T target, const ErrorSink& bad_input, const ErrorSink& bad_target) {
  if (!(x >= 0 && x <= 1)) report_error(bad_input);
  if (!(target >= 0 && target <= 1)) report_error(bad_target);
  return (target - 1) * maximum(log1p(-x), T(-100)) - target * maximum(log(x), T(-100));
}

template <class T>
MYDEV_INLINE T binary_cross_entropy_backward(T x, T target, T grad, T norm) {
  return norm * grad * (x - target) / maximum((1 - x) * x, T(1e-12));
}

}  // namespace mydev::device
