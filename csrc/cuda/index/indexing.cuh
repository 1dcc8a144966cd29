// Gathers and scatters, as functions for the elementwise loop. csrc/cuda/index/indexing.h describes them.
#pragma once

#include "csrc/cuda/index/bytes.cuh"
#include "csrc/cuda/index/indexing_params.h"
#include "csrc/cuda/kernels/atomic.cuh"
#include "csrc/cuda/kernels/errors.cuh"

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

// For a place that other threads may store to as well, as with duplicate indices. Volatile stores do not race: one
// wins.
template <class T>
MYDEV_INLINE void store_contested(T* to, T value) {
  if constexpr (alignof(T) == 16) {
    const auto halves = same_bits<Vector<uint64_t, 2>>(value);
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(to)), "l"(halves[0]),
                 "l"(halves[1]));
  } else {
    static_assert(alignof(T) == sizeof(T));
    *reinterpret_cast<volatile BitsOf<T>*>(to) = same_bits<BitsOf<T>>(value);
  }
}

MYDEV_INLINE void scatter_units(const uint8_t* value, uint8_t* target, const IndexedDims& dims, auto... indices) {
  if (!follow_indices(target, dims, indices...)) return;
  with_unit(dims.unit_bytes,
            [&]<class T>(T) { store_contested(reinterpret_cast<T*>(target), *reinterpret_cast<const T*>(value)); });
}

// clang-format off
struct Assign {
  MYDEV_INLINE static auto combine(auto, auto value) { return value; }
  template <class T> MYDEV_INLINE static void apply(T* target, Compute<T> value) { store_contested(target, cast<T>(value)); }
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

// Where the partial results of a level's chunks start. Level 0 is the values themselves.
MYDEV_INLINE int64_t first_chunk(const SortedKeys& sorted, int level) {
  int64_t first = 0;
  for (int below = 1; below < level; ++below) first += sorted.count >> (kLogScatterChunk * below);
  return first;
}

// Whether a chunk of this level starts at `position`, and has one key throughout.
MYDEV_INLINE bool is_uniform_chunk(const SortedKeys& sorted, int level, int64_t position) {
  const int64_t size = int64_t{1} << (kLogScatterChunk * level);
  return (position & (size - 1)) == 0 && position + size <= sorted.count &&
         sorted.keys[position] == sorted.keys[position + size - 1];
}

// `values` and `partials` point to one column of their first row.
template <class T>
MYDEV_INLINE Compute<T> chunk_value(const T* values, const Compute<T>* partials, const SortedKeys& sorted, int level,
                                    int64_t chunk) {
  return level == 0 ? load(values + sorted.order[chunk] * sorted.row_length)
                    : partials[(first_chunk(sorted, level) + chunk) * sorted.row_length];
}

template <class Combine, class T>
MYDEV_INLINE void combine_chunk(const T* values, Compute<T>* partials, int64_t chunk, int level,
                                const SortedKeys& sorted) {
  if (!is_uniform_chunk(sorted, level, chunk << (kLogScatterChunk * level))) return;
  const int64_t first = chunk << kLogScatterChunk;
  Compute<T> total = chunk_value(values, partials, sorted, level - 1, first);
#pragma unroll 4
  for (int i = 1; i < 1 << kLogScatterChunk; ++i) {
    total = Combine::combine(total, chunk_value(values, partials, sorted, level - 1, first + i));
  }
  partials[(first_chunk(sorted, level) + chunk) * sorted.row_length] = total;
}

// The thread of the first of equal keys combines their values in their original order, by the largest chunks that fit.
template <class Combine, class T>
MYDEV_INLINE void scatter_run(const T* values, const Compute<T>* partials, T* target, int64_t position,
                              const SortedKeys& sorted) {
  const int64_t key = sorted.keys[position];
  if (key < 0 || (position > 0 && sorted.keys[position - 1] == key)) return;
  Compute<T> total = load(target + key);
#pragma unroll 1
  while (position < sorted.count && sorted.keys[position] == key) {
    int level = 0;
    while (is_uniform_chunk(sorted, level + 1, position)) ++level;
    total =
        Combine::combine(total, chunk_value(values, partials, sorted, level, position >> (kLogScatterChunk * level)));
    position += int64_t{1} << (kLogScatterChunk * level);
  }
  target[key] = cast<T>(total);
}

}  // namespace mydev::device
