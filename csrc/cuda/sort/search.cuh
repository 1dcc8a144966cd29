// Binary searches, and the order statistics that they find in sorted rows.
#pragma once

#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// The first of [low, high) for which `is_before` is false, or `high`.
template <class Index, class Predicate>
MYDEV_INLINE Index partition_point(Index low, Index high, Predicate is_before) {
#pragma unroll 1
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (is_before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// The comparisons are negated so that NaN goes where PyTorch puts it.
template <class T>
MYDEV_INLINE int64_t search_sorted(Compute<T> value, const T* row, int64_t length, bool right) {
  return partition_point(int64_t{0}, length, [&](int64_t i) {
    const Compute<T> x = load(row + i);
    return right ? !(x > value) : !(x >= value);
  });
}

// How many elements up to this one are equal to it.
template <class T>
MYDEV_INLINE int64_t run_length(const T* row, int64_t position) {
  const Compute<T> value = load(row + position);
  return position + 1 - partition_point(int64_t{0}, position, [&](int64_t i) { return load(row + i) != value; });
}

// The lower middle, or unless they are skipped the first NaN.
template <class T>
MYDEV_INLINE int64_t median_place(const T* row, int64_t length, bool skip_nan) {
  const int64_t numbers =
      partition_point(int64_t{0}, length, [&](int64_t i) { return load(row + i) == load(row + i); });
  if (!skip_nan && numbers < length) return numbers;
  return ((numbers == 0 ? length : numbers) - 1) / 2;
}

template <class T>
MYDEV_INLINE void pick_sorted(T& value, int64_t& index, const T* values, const int64_t* indices, int64_t place) {
  value = values[place];
  index = indices[place];
}

}  // namespace mydev::device
