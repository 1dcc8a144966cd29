// Values that follow from an element's position: ranges and triangles.
#pragma once

#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/pointwise/triangle_params.h"

namespace mydev::device {

template <class T>
MYDEV_INLINE T arange(int64_t index, T start, T step) {
  return start + step * T(index);
}

// Counting from the nearer end makes both ends exact.
template <class T>
MYDEV_INLINE T linspace(int64_t index, T start, T end, int64_t steps) {
  if (steps == 1) return start;
  const T step = (end - start) / Real<T>(steps - 1);
  return index < steps / 2 ? start + step * Real<T>(index) : end - step * Real<T>(steps - 1 - index);
}

template <class T>
MYDEV_INLINE T logspace(int64_t index, T start, T end, int64_t steps, T base) {
  return pow(base, linspace(index, start, end, steps));
}

template <class T>
MYDEV_INLINE T keep_up_to(T x, int64_t diagonal, int64_t last) {
  return diagonal <= last ? x : T(0);
}

template <class T>
MYDEV_INLINE T keep_from(T x, int64_t diagonal, int64_t first) {
  return diagonal >= first ? x : T(0);
}

// Returns the row of the triangle's element number `index`.
template <class T>
MYDEV_INLINE int64_t triangle_position(int64_t index, const Triangle& triangle, T& column) {
  int64_t row = 0;
  for (int64_t last = triangle.rows - 1; row < last;) {
    const int64_t middle = row + (last - row + 1) / 2;
    if (triangle.elements_above(middle) <= index) {
      row = middle;
    } else {
      last = middle - 1;
    }
  }
  const int64_t first_column = triangle.upper ? maximum<int64_t>(row + triangle.diagonal, 0) : 0;
  column = T(first_column + index - triangle.elements_above(row));
  return row;
}

}  // namespace mydev::device
