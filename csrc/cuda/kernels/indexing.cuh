// Gathers and scatters, as functions for the elementwise loop. csrc/cuda/ops/indexing.h describes them.
#pragma once

#include "csrc/cuda/kernels/atomic.cuh"
#include "csrc/cuda/kernels/bytes.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/indexing_params.h"

namespace mydev::device {

// Adds what the indices choose to `place`, a pointer or an offset. False, and reported, if one is out of range.
template <class Place>
MYDEV_INLINE bool follow_indices(Place& place, const IndexedDims& dims, auto... indices) {
  int dim = 0;
  const auto follow = [&](int64_t index) {
    const int64_t size = dims.sizes[dim];
    if (dims.wraps && index < 0 && index >= -size) index += size;
    place += index * dims.strides[dim++];
    return check_index(index, size, dims.errors);
  };
  return (follow(indices) && ...);
}

MYDEV_INLINE void gather_units(uint8_t* out, const uint8_t* source, const IndexedDims& dims, auto... indices) {
  if (follow_indices(source, dims, indices...)) {
    move_unit(out, source, dims.unit_bytes);
  } else {
    clear_unit(out, dims.unit_bytes);
  }
}

MYDEV_INLINE void scatter_units(const uint8_t* value, uint8_t* target, const IndexedDims& dims, auto... indices) {
  if (follow_indices(target, dims, indices...)) move_unit(target, value, dims.unit_bytes);
}

// clang-format off
struct Assign {
  MYDEV_INLINE static auto combine(auto, auto value) { return value; }
  template <class T> MYDEV_INLINE static void apply(T* target, Compute<T> value) { *target = cast<T>(value); }
};
struct Add {
  MYDEV_INLINE static auto combine(auto old, auto value) { return add(old, value); }
  MYDEV_INLINE static void apply(auto* target, auto value) { atomic_add(target, value); }
};
struct Multiply {
  MYDEV_INLINE static auto combine(auto old, auto value) { return mul(old, value); }
  MYDEV_INLINE static void apply(auto* target, auto value) { atomic_mul(target, value); }
};
struct Maximum {
  MYDEV_INLINE static auto combine(auto old, auto value) { return maximum(old, value); }
  MYDEV_INLINE static void apply(auto* target, auto value) { atomic_max(target, value); }
};
struct Minimum {
  MYDEV_INLINE static auto combine(auto old, auto value) { return minimum(old, value); }
  MYDEV_INLINE static void apply(auto* target, auto value) { atomic_min(target, value); }
};
// clang-format on

template <class Combine, class T>
MYDEV_INLINE void scatter_value(Compute<T> value, T* target, const IndexedDims& dims, auto... indices) {
  if (follow_indices(target, dims, indices...)) Combine::apply(target, value);
}

// The offset of the chosen element, or -1 for a bad index.
MYDEV_INLINE int64_t scatter_key(int64_t offset, const IndexedDims& dims, auto... indices) {
  return follow_indices(offset, dims, indices...) ? offset : -1;
}

// The thread of the first of equal sorted keys combines their values, in their original order.
template <class Combine, class T>
MYDEV_INLINE void scatter_run(const T* values, T* target, int64_t position, const int64_t* keys, const int64_t* order,
                              int64_t count, int64_t value_stride) {
  const int64_t key = keys[position];
  if (key < 0 || (position > 0 && keys[position - 1] == key)) return;
  Compute<T> total = load(target + key);
#pragma unroll 1
  for (; position < count && keys[position] == key; ++position) {
    total = Combine::combine(total, load(values + order[position] * value_stride));
  }
  target[key] = cast<T>(total);
}

}  // namespace mydev::device
