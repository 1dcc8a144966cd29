// Keys' cubic convolution kernel, whose parameter `a` is its slope at distance 1.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

// The parameter of PyTorch's bicubic modes. With antialiasing it is that of PIL.
constexpr double kCubicSlope = -0.75;
constexpr double kAntialiasedCubicSlope = -0.5;

template <class R>
MYDEV_INLINE R cubic_weight(R distance, R a) {
  const R x = abs(distance);
  if (x >= 2) return 0;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

template <class R>
MYDEV_INLINE R cubic_weight_derivative(R distance, R a) {
  const R x = abs(distance);
  const R slope = x <= 1 ? (3 * (a + 2) * x - 2 * (a + 3)) * x : (3 * a * x - 10 * a) * x + 8 * a;
  return distance < 0 ? -slope : slope;
}

}  // namespace mydev::device
