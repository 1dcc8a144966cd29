// Fake quantisation, rounded step by step as ATen's CPU kernels round it. The intrinsics keep the compiler from fusing
// a product into a sum, which would move values that lie between two levels.
#pragma once

#include "csrc/cuda/kernels/types.cuh"

namespace mydev::device {

template <class T>
MYDEV_INLINE T in_steps(T x, float scale) {
  if constexpr (is_same<T, float>) {
    return __fmul_rn(x, 1 / scale);
  } else {
    return __dmul_rn(x, 1 / scale);
  }
}

// An integer zero point is added after rounding, and a floating one before. `Product` is the type of the last step.
template <class Product, class T, class ZeroPoint>
MYDEV_INLINE T fake_quantize(T x, float scale, ZeroPoint zero_point, bool is_enabled, T least, T most,
                             bool& is_inside) {
  T level;
  if constexpr (is_floating<ZeroPoint>) {
    level = ::rintf(::fma(x, T(1 / scale), T(zero_point)));
  } else {
    level = ::rint(in_steps(x, scale)) + zero_point;
  }
  is_inside = !is_enabled || (level >= least && level <= most);
  return is_enabled ? T(Product(::fmin(::fmax(level, least), most) - zero_point) * scale) : x;
}

// Returns the gradient of x. Those of the scale and the zero point are terms of their sums.
MYDEV_INLINE float fake_quantize_grads(float x, float grad, float scale, float zero_point, float least, float most,
                                       float factor, float& scale_grad, float& zero_point_grad) {
  const float level = ::rintf(::fmaf(x, 1 / scale, zero_point));
  const bool is_inside = level >= least && level <= most;
  const float steps = ::fminf(::fmaxf(level, least), most) - zero_point;
  scale_grad = (is_inside ? in_steps(grad * ::fmaf(steps, scale, -x), scale) : grad * steps) * factor;
  zero_point_grad = is_inside ? 0 : -grad * scale * factor;
  return grad * is_inside;
}

// The scale and zero point that map [low, high], widened to hold zero, onto the levels. They are FBGEMM's.
MYDEV_INLINE void choose_quantization(float low, float high, int least, int most, bool symmetric, float& scale,
                                      int& zero_point) {
  constexpr float kLeastScale = 6.1e-5f;
  const int steps = most - least;
  const bool is_centred = symmetric && low < 0 && high > 0;
  if (is_centred) {
    const int below = steps / 2 + 1, above = steps / 2;
    const double step = ::fmaxf(-low / below, high / above);
    low = -step * below;
    high = step * above;
  }
  low = low > 0 ? 0 : low;
  high = high < 0 ? 0 : high;
  scale = (double{high} - low) / steps;
  if (::isinf(1 / scale)) scale = 0.1f;
  if (scale < kLeastScale) {
    const float growth = kLeastScale / scale, span = kLeastScale * steps;
    const bool starts_at_zero = low == 0, ends_at_zero = high == 0;
    low = starts_at_zero ? 0 : ends_at_zero ? -span : low * growth;
    high = starts_at_zero ? span : high * growth;
    scale = kLeastScale;
  }
  // From whichever end gives the smaller rounding error.
  const double to_low = low / double{scale}, to_high = high / double{scale};
  const bool from_low = ::abs(least) + ::fabs(to_low) < ::abs(most) + ::fabs(to_high);
  const double zero = is_centred ? (least + most) / 2.0 : from_low ? least - to_low : most - to_high;
  zero_point = ::rint(::fmin(::fmax(zero, double(least)), double(most)));
}

// One channel of a moving-average observer.
template <class T, class Scale, class ZeroPoint>
MYDEV_INLINE void observe_range(T* low, T* high, Scale* scale, ZeroPoint* zero_point, float seen_low, float seen_high,
                                bool observes, bool quantizes, float weight, int least, int most, bool symmetric) {
  const auto average = [&](T* running, float seen) {
    const float old = cast<float>(*running);
    if (observes) *running = cast<T>(::isinf(old) ? seen : old + __fmul_rn(weight, seen - old));
    return cast<float>(*running);
  };
  float new_scale;
  int new_zero_point;
  choose_quantization(average(low, seen_low), average(high, seen_high), least, most, symmetric, new_scale,
                      new_zero_point);
  if (!quantizes) return;
  *scale = cast<Scale>(new_scale);
  *zero_point = cast<ZeroPoint>(new_zero_point);
}

}  // namespace mydev::device
