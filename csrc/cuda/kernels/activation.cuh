// Activations and their gradients, on compute types. Each takes its operands in the order of ATen's iterator.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

// clang-format off
template <class T> MYDEV_INLINE T threshold(T x, T passed, T limit, T value) { return x <= limit ? value : passed; }
template <class T> MYDEV_INLINE T leaky_relu(T x, T slope) { return x > 0 ? x : x * slope; }
template <class T> MYDEV_INLINE T leaky_relu_backward(T x, T grad, T slope) { return x > 0 ? grad : grad * slope; }
template <class T> MYDEV_INLINE T hardtanh_backward(T grad, T x, T low, T high) { return x <= low || x >= high ? 0 : grad; }
template <class T> MYDEV_INLINE T hardsigmoid(T x) { return clamp(x + 3, 0, 6) / 6; }
template <class T> MYDEV_INLINE T hardsigmoid_backward(T grad, T x) { return abs(x) < 3 ? grad / 6 : 0; }
template <class T> MYDEV_INLINE T hardswish(T x) { return x * clamp(x + 3, 0, 6) / 6; }
template <class T> MYDEV_INLINE T hardswish_backward(T grad, T x) { return x <= -3 ? 0 : x < 3 ? grad * (x / 3 + T(0.5)) : grad; }
template <class T> MYDEV_INLINE T shrink_backward(T grad, T x, T limit) { return abs(x) <= limit ? 0 : grad; }
template <class T> MYDEV_INLINE T hardshrink(T x, T limit) { return shrink_backward(x, x, limit); }
template <class T> MYDEV_INLINE T softshrink(T x, T limit) { return abs(x) <= limit ? 0 : x - copysign(limit, x); }
template <class T> MYDEV_INLINE T sigmoid_backward(T grad, T y) { return grad * conj((T(1) - y) * y); }
template <class T> MYDEV_INLINE T tanh_backward(T grad, T y) { return grad * conj(T(1) - y * y); }
template <class T> MYDEV_INLINE T silu(T x) { return x / (T(1) + exp(-x)); }
template <class T> MYDEV_INLINE T mish(T x) { return x * tanh(log1p(exp(x))); }
template <class T> MYDEV_INLINE T glu(T value, T gate) { return value * sigmoid(gate); }
template <class T> MYDEV_INLINE T glu_backward(T opened, T value, T grad) { return (1 - opened) * opened * value * grad; }
template <class T> MYDEV_INLINE T gelu(T x) { return T(0.5) * x * (1 + erf(x * T(kSqrtHalf))); }
// clang-format on

template <class T>
MYDEV_INLINE T gelu_backward(T grad, T x) {
  constexpr T kPeakDensity = 0.398942280401432677940;
  return grad * (T(0.5) * (1 + erf(x * T(kSqrtHalf))) + x * kPeakDensity * exp(T(-0.5) * x * x));
}

constexpr double kGeluScale = 0.797884560802865355880;  // sqrt(2 / pi)
constexpr double kGeluCubic = 0.044715;

template <class T>
MYDEV_INLINE T gelu_tanh(T x) {
  return T(0.5) * x * (1 + tanh(T(kGeluScale) * (x + T(kGeluCubic) * x * x * x)));
}

template <class T>
MYDEV_INLINE T gelu_tanh_backward(T grad, T x) {
  const T gate = tanh(T(kGeluScale) * (x + T(kGeluCubic) * x * x * x));
  const T slope = T(kGeluScale) * (1 + T(3 * kGeluCubic) * x * x);
  return grad * T(0.5) * (1 + gate + x * (1 - gate * gate) * slope);
}

template <class T>
MYDEV_INLINE T silu_backward(T grad, T x) {
  const T gate = sigmoid(x);
  return grad * conj(gate * (T(1) + x * (T(1) - gate)));
}

template <class T>
MYDEV_INLINE T mish_backward(T grad, T x) {
  const T gate = tanh(log1p(exp(x)));
  return grad * (gate + x * sigmoid(x) * (1 - gate * gate));
}

template <class T>
MYDEV_INLINE T elu(T x, T alpha, T scale, T input_scale) {
  return x > 0 ? x * scale : expm1(x * input_scale) * (alpha * scale);
}

template <class T>
MYDEV_INLINE T elu_backward(T grad, T x, T alpha, T scale, T input_scale) {
  return x <= 0 ? grad * input_scale * (alpha * scale) * exp(x * input_scale) : grad * scale;
}

template <class T>
MYDEV_INLINE T elu_backward_from_result(T grad, T y, T alpha, T scale, T input_scale) {
  return y <= 0 ? grad * input_scale * (y + alpha * scale) : grad * scale;
}

template <class T>
MYDEV_INLINE T softplus(T x, T beta, T limit) {
  return x * beta > limit ? x : log1p(exp(x * beta)) / beta;
}

template <class T>
MYDEV_INLINE T softplus_backward(T grad, T x, T beta, T limit) {
  return x * beta > limit ? grad : grad * sigmoid(x * beta);
}

template <class T>
MYDEV_INLINE T log_sigmoid(T x, T& decay) {
  decay = exp(-abs(x));
  return minimum(x, T(0)) - log1p(decay);
}

template <class T>
MYDEV_INLINE T log_sigmoid_backward(T grad, T x) {
  return grad * sigmoid(-x);
}

template <class T>
MYDEV_INLINE T prelu_backward(T x, T slope, T grad, T& slope_grad) {
  slope_grad = x > 0 ? 0 : x * grad;
  return leaky_relu_backward(x, grad, slope);
}

template <class T>
MYDEV_INLINE T glu_jvp(T result, T gate, T value_tangent, T gate_tangent) {
  const T opened = sigmoid(gate);
  return value_tangent * opened + result * gate_tangent * (1 - opened);
}

// A negative `margin` means none.
template <class T>
MYDEV_INLINE T logit(T x, T margin) {
  if (margin >= 0) x = x < margin ? margin : x > 1 - margin ? 1 - margin : x;
  return log(x / (1 - x));
}

template <class T>
MYDEV_INLINE T logit_backward(T grad, T x, T margin) {
  if (margin < 0 && (x < 0 || x > 1)) return quiet_nan<T>();
  return margin >= 0 && (x < margin || x > 1 - margin) ? 0 : grad / (x * (1 - x));
}

}  // namespace mydev::device
