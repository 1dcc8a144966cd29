// Adds up overlapping windows: the gradient of cutting a tensor into them.
#pragma once

#include "csrc/cuda/spatial/window.cuh"

namespace mydev::device {

// The copies of input i among the windows. It visits their offsets, so the axis has a step of 1.
template <class R>
struct Folded {
  static constexpr R norm = 1;
  const Axis& axis;
  int place;

  MYDEV_INLINE Folded(const Axis& axis, int i) : axis(axis), place(i + axis.padding) {}

  MYDEV_INLINE void for_each(auto visit) const {
    const int reach = (axis.kernel - 1) * axis.dilation;
    const int end = ::min(place / axis.stride + 1, axis.output_size);
#pragma unroll 1
    for (int o = place <= reach ? 0 : (place - reach - 1) / axis.stride + 1; o < end; ++o) {
      const int within = place - o * axis.stride;
      if (within % axis.dilation == 0) visit(o * axis.window_step + within / axis.dilation * axis.second_step, R(1));
    }
  }
};

}  // namespace mydev::device
