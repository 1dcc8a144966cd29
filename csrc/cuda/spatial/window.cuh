// Ops in which each output reads a window of the input, described for one axis at a time by a Window type:
//
//   Window(axis, o)      The window of output o.
//   begin, end           It lies in [begin, end). Neither falls as o rises.
//   for_each(visit)      Calls visit(i, weight) for each input that it reads.
//   norm                 What the weighted sum is divided by.
//
// The functions here take one coordinate for each axis, and so serve 1-D, 2-D and 3-D alike. Backward passes gather
// through the transposed windows: they need no atomics, and are deterministic.
#pragma once

#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/spatial/window_params.h"

namespace mydev::device {

MYDEV_INLINE int clamp_to_input(const Axis& axis, int i) { return ::min(::max(i, 0), axis.input_size - 1); }

// Neighbours with equal weights. Weights and norms are of the real type R.
template <class R>
struct Box {
  int begin;
  int end;
  R norm = 1;

  MYDEV_INLINE R weight_of(int) const { return 1; }
  MYDEV_INLINE void for_each(auto visit) const {
#pragma unroll 1
    for (int i = begin; i < end; ++i) visit(i, R(1));
  }
};

// The outputs whose windows hold input i.
template <class Window>
struct Transposed {
  using R = decltype(+Window::norm);
  static constexpr R norm = 1;
  const Axis& axis;
  int i;
  int begin;
  int end;

  // Walking from a guess finds exactly the windows of the forward pass, however it rounded.
  MYDEV_INLINE Transposed(const Axis& axis, int i) : axis(axis), i(i) {
    const int outputs = axis.output_size;
    begin = ::min(static_cast<int>(i * __fdividef(outputs, axis.input_size)), outputs);
    while (begin > 0 && Window(axis, begin - 1).end > i) --begin;
    while (begin < outputs && Window(axis, begin).end <= i) ++begin;
    for (end = begin; end < outputs && Window(axis, end).begin <= i;) ++end;
  }

  MYDEV_INLINE void for_each(auto visit) const {
#pragma unroll 1
    for (int o = begin; o < end; ++o) {
      const Window window(axis, o);
      R weight = 0;
      if constexpr (requires { window.weight_of(i); }) {
        weight = window.weight_of(i);
      } else {
        window.for_each([&](int read, R part) { weight += read == i ? part : R(0); });
      }
      visit(o, weight / window.norm);
    }
  }
};

template <class T>
MYDEV_INLINE Compute<T> weighted_sum(const T* source, const Axis*) {
  return load(source);
}

template <class T>
MYDEV_INLINE Compute<T> weighted_sum(const T* source, const Axis* axis, const auto& window, const auto&... inner) {
  Compute<T> sum{};
  window.for_each([&](int64_t i, auto weight) {
    sum += Compute<T>(weighted_sum(source + i * axis->step, axis + 1, inner...) * weight);
  });
  return sum;
}

// Calls use(windows...) with the window of each coordinate.
template <class Window>
MYDEV_INLINE auto with_windows(const Axes& axes, auto use, int64_t first, auto... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return use(Window(axes.axes[0], first));
  } else if constexpr (sizeof...(rest) == 1) {
    return use(Window(axes.axes[0], first), Window(axes.axes[1], rest...));
  } else {
    const int64_t inner[] = {rest...};
    return use(Window(axes.axes[0], first), Window(axes.axes[1], inner[0]), Window(axes.axes[2], inner[1]));
  }
}

template <class Window, class T>
MYDEV_INLINE Compute<T> resample(const T* plane, const Axes& axes, auto... coordinates) {
  return with_windows<Window>(
      axes, [&](const auto&... windows) { return weighted_sum(plane, axes.axes, windows...) / (windows.norm * ...); },
      coordinates...);
}

// For windows of one element, which is moved unchanged. An empty window gives zero.
template <class Window, class T>
MYDEV_INLINE T pick(const T* plane, const Axes& axes, auto... coordinates) {
  return with_windows<Window>(
      axes,
      [&](const auto&... windows) {
        const Axis* axis = axes.axes;
        ((plane += windows.begin * axis++->step), ...);
        return ((windows.begin < windows.end) && ...) ? *plane : T{};
      },
      coordinates...);
}

}  // namespace mydev::device
