// The windows of interpolation.
#pragma once

#include "csrc/cuda/spatial/cubic.cuh"
#include "csrc/cuda/spatial/window.cuh"

namespace mydev::device {

// PyTorch finds the nearest element in float, whatever the dtype.
template <class R, bool kFromCenter>
struct NearestTo : Box<R> {
  MYDEV_INLINE NearestTo(const Axis& axis, int o) {
    this->begin = clamp_to_input(axis, (kFromCenter ? o + 0.5f : o) * static_cast<float>(axis.scale));
    this->end = this->begin + 1;
  }
};
template <class R>
using Nearest = NearestTo<R, false>;
template <class R>
using NearestExact = NearestTo<R, true>;

// Where output o lies among the inputs: `fraction` of the way from `below` to the next.
template <class R>
struct Between {
  static constexpr R norm = 1;
  int below;
  R fraction;

  MYDEV_INLINE Between(const Axis& axis, int o, int lowest) {
    const R scale = axis.scale;
    const R place = axis.align_corners ? scale * o : scale * (o + R(0.5)) - R(0.5);
    below = ::max(::min(static_cast<int>(::floor(place)), axis.input_size - 1), lowest);
    fraction = minimum(maximum(place - below, R(0)), R(1));
  }
};

template <class R>
struct Linear : Between<R> {
  int begin;
  int end;

  MYDEV_INLINE Linear(const Axis& axis, int o)
      : Between<R>(axis, o, 0), begin(this->below), end(::min(begin + 2, axis.input_size)) {}

  MYDEV_INLINE void for_each(auto visit) const {
    visit(begin, 1 - this->fraction);
    visit(end - 1, this->fraction);
  }
};

template <class R>
struct Cubic : Between<R> {
  int begin;
  int end;

  MYDEV_INLINE Cubic(const Axis& axis, int o)
      : Between<R>(axis, o, -1), begin(::max(this->below - 1, 0)), end(::min(this->below + 3, axis.input_size)) {}

  MYDEV_INLINE void for_each(auto visit) const {
#pragma unroll
    for (int k = -1; k <= 2; ++k) {
      visit(::min(::max(this->below + k, begin), end - 1), cubic_weight(this->fraction - k, R(kCubicSlope)));
    }
  }
};

// A triangle (radius 1) or a cubic (radius 2), stretched to cover all inputs when the image shrinks.
template <class R, int kRadius>
struct Antialiased {
  int begin;
  int end;
  R center;
  R inverse_stretch;
  R norm = 0;

  MYDEV_INLINE Antialiased(const Axis& axis, int o) {
    const R stretch = maximum(R(axis.scale), R(1));
    inverse_stretch = 1 / stretch;
    center = R(axis.scale) * (o + R(0.5));
    begin = ::max(static_cast<int>(center - kRadius * stretch + R(0.5)), 0);
    end = ::min(static_cast<int>(center + kRadius * stretch + R(0.5)), axis.input_size);
    for_each([&](int, R weight) { norm += weight; });
    if (norm == 0) norm = 1;
  }

  MYDEV_INLINE R weight_of(int i) const {
    const R distance = (i - center + R(0.5)) * inverse_stretch;
    return kRadius == 1 ? maximum(1 - abs(distance), R(0)) : cubic_weight(distance, R(kAntialiasedCubicSlope));
  }
  MYDEV_INLINE void for_each(auto visit) const {
#pragma unroll 1
    for (int i = begin; i < end; ++i) visit(i, weight_of(i));
  }
};
template <class R>
using AntialiasedLinear = Antialiased<R, 1>;
template <class R>
using AntialiasedCubic = Antialiased<R, 2>;

}  // namespace mydev::device
