// The windows of pooling, and their maxima. Averages are `resample` over the same windows.
#pragma once

#include "csrc/cuda/spatial/window.cuh"

namespace mydev::device {

template <class R>
struct SlidingWindow : Box<R> {
  int first;  // The first input that it reads. With dilation, that can lie after `begin`.

  MYDEV_INLINE SlidingWindow(const Axis& axis, int o) {
    const int start = o * axis.stride - axis.padding;
    const int stop = ::min(start + (axis.kernel - 1) * axis.dilation + 1, axis.input_size + axis.padding);
    this->begin = ::max(start, 0);
    this->end = ::min(stop, axis.input_size);
    const int count = axis.counts_padding ? stop - start : ::max(this->end - this->begin, 1);
    this->norm = axis.divisor != 0 ? R(axis.divisor) : R(count);
    first = this->begin;
    if (start < 0 && axis.dilation > 1) first = axis.dilation - 1 - (-start - 1) % axis.dilation;
  }
};

template <class R>
struct AdaptiveWindow : Box<R> {
  int first;

  MYDEV_INLINE AdaptiveWindow(const Axis& axis, int o) {
    const uint64_t start = uint64_t(o) * axis.input_size;
    first = this->begin = start / uint32_t(axis.output_size);
    this->end = (start + axis.input_size + axis.output_size - 1) / uint32_t(axis.output_size);
    this->norm = this->end - this->begin;
  }
};

struct FractionalWindow {
  int first;
  int end;

  // Computes in T, and so rounds where the CPU does.
  template <class T>
  MYDEV_INLINE FractionalWindow(const Axis& axis, int o, const T* sample_address) {
    const auto round = [](auto value) { return cast<Compute<T>>(cast<T>(value)); };
    const int last = axis.input_size - axis.kernel;
    const Compute<T> sample = load(sample_address);
    const Compute<T> spacing = round(round(last) / round(axis.output_size - 1));
    first = static_cast<int>(round(round(round(o) + sample) * spacing)) - static_cast<int>(round(sample * spacing));
    // Samples outside [0, 1) must not lead outside the input.
    first = o == axis.output_size - 1 ? last : ::min(::max(first, 0), last);
    end = first + axis.kernel;
  }
};

// The first of the largest values, or the last NaN. Its index counts elements of the plane in row-major order.
template <class T>
struct Largest {
  Compute<T> value = lowest<Compute<T>>();
  int64_t index = 0;

  MYDEV_INLINE void search(const T* source, int64_t position, const Axis*) {
    const Compute<T> candidate = load(source);
    if (candidate > value || isnan(candidate)) {
      value = candidate;
      index = position;
    }
  }
  MYDEV_INLINE void search(const T* source, int64_t position, const Axis* axis, const auto& window,
                           const auto&... inner) {
#pragma unroll 1
    for (int i = window.first; i < window.end; i += axis->dilation) {
      search(source + i * axis->step, position * axis->input_size + i, axis + 1, inner...);
    }
  }
};

template <class T>
MYDEV_INLINE Compute<T> find_largest(int64_t& index, const T* plane, const Axis* axes, const auto&... windows) {
  Largest<T> largest;
  const Axis* axis = axes;
  ((largest.index = largest.index * axis++->input_size + windows.first), ...);
  largest.search(plane, 0, axes, windows...);
  index = largest.index;
  return largest.value;
}

template <class Window, class T>
MYDEV_INLINE Compute<T> max_pool(int64_t& index, const T* plane, const Axes& axes, auto... coordinates) {
  return with_windows<Window>(
      axes, [&](const auto&... windows) { return find_largest(index, plane, axes.axes, windows...); }, coordinates...);
}

// A plane's samples are contiguous. In 2-D the width's comes first.
template <class T>
MYDEV_INLINE Compute<T> fractional_max_pool(int64_t& index, const T* plane, const T* samples, const Axes& axes,
                                            auto... coordinates) {
  const int64_t place[] = {coordinates...};
  const auto window = [&](int axis, int sample) {
    return FractionalWindow(axes.axes[axis], place[axis], samples + sample);
  };
  if constexpr (sizeof...(coordinates) == 2) {
    return find_largest(index, plane, axes.axes, window(0, 1), window(1, 0));
  } else {
    return find_largest(index, plane, axes.axes, window(0, 0), window(1, 1), window(2, 2));
  }
}

template <class T>
MYDEV_INLINE Compute<T> sum_where_chosen(const T* grad, const int64_t* chosen, int64_t position, const Axis*) {
  return *chosen == position ? load(grad) : Compute<T>(0);
}

template <class T>
MYDEV_INLINE Compute<T> sum_where_chosen(const T* grad, const int64_t* chosen, int64_t position, const Axis* axis,
                                         const auto& outputs, const auto&... inner) {
  Compute<T> sum = 0;
#pragma unroll 1
  for (int o = outputs.begin; o < outputs.end; ++o) {
    sum += sum_where_chosen(grad + o * axis->step, chosen + o * axis->second_step,
                            position * axis->input_size + outputs.i, axis + 1, inner...);
  }
  return sum;
}

template <class TransposedWindow, class T>
MYDEV_INLINE Compute<T> max_pool_backward(const T* grad, const int64_t* chosen, const Axes& axes, auto... coordinates) {
  return with_windows<TransposedWindow>(
      axes, [&](const auto&... outputs) { return sum_where_chosen(grad, chosen, 0, axes.axes, outputs...); },
      coordinates...);
}

}  // namespace mydev::device
