// Membership tests.
#pragma once

#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// So few values are read one by one, and need not be sorted.
template <class T>
MYDEV_INLINE bool isin_unsorted(Compute<T> x, const T* values, int64_t count, bool invert) {
  bool found = false;
  for (int64_t i = 0; i < count; ++i) found |= load(values + i) == x;
  return found != invert;
}

template <class T>
MYDEV_INLINE bool isin_sorted(Compute<T> x, const T* values, int64_t count, bool invert) {
  int64_t low = 0;
  for (int64_t high = count - 1; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (load(values + middle) < x) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return (load(values + low) == x) != invert;
}

}  // namespace mydev::device
