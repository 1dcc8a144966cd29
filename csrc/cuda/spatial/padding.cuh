// The windows of padding: each holds one element. Negative padding crops.
#pragma once

#include "csrc/cuda/spatial/window.cuh"

namespace mydev::device {

template <class R>
struct ZeroPadded : Box<R> {
  MYDEV_INLINE ZeroPadded(const Axis& axis, int o) {
    this->begin = ::max(o - axis.padding, 0);
    this->end = ::min(o - axis.padding + 1, axis.input_size);
  }
};

template <class R>
struct Replicated : Box<R> {
  MYDEV_INLINE Replicated(const Axis& axis, int o) {
    this->begin = clamp_to_input(axis, o - axis.padding);
    this->end = this->begin + 1;
  }
};

template <class R>
struct Reflected : Box<R> {
  MYDEV_INLINE Reflected(const Axis& axis, int o) {
    const int last = axis.input_size - 1;
    this->begin = last - abs(last - abs(o - axis.padding));
    this->end = this->begin + 1;
  }
};

// Reflection runs backwards at the edges, so its transpose is spelled out: an element and its two mirror images.
template <class R>
struct Transposed<Reflected<R>> {
  static constexpr R norm = 1;
  const Axis& axis;
  int i;

  MYDEV_INLINE Transposed(const Axis& axis, int i) : axis(axis), i(i) {}

  MYDEV_INLINE void for_each(auto visit) const {
    const int last = axis.input_size - 1;
#pragma unroll 1
    for (int side = i > 0 ? -1 : 0; side <= (i < last ? 1 : 0); ++side) {
      const int o = axis.padding + (side < 0 ? -i : side == 0 ? i : last + (last - i));
      if (o >= 0 && o < axis.output_size) visit(o, R(1));
    }
  }
};

}  // namespace mydev::device
