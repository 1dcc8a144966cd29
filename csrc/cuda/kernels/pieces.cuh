// Vector accesses to runs of elements that may start and end anywhere.
#pragma once

#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// Like store_vector, which the compiler takes apart when another branch stores the same values one by one.
template <class T, class From, int kWidth>
MYDEV_INLINE void store_whole(T* global_target, const Vector<From, kWidth>& values) {
  constexpr int kWords = sizeof(T) * kWidth / 4;
  if constexpr (kWords < 4) {
    store_vector(global_target, values);
  } else {
    Vector<T, kWidth> stored;
    store_vector(stored.values, values);
    uint32_t words[kWords];
    memcpy(words, &stored, sizeof words);
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"(__cvta_generic_to_global(global_target) + 4 * i), "r"(words[i]), "r"(words[i + 1]),
                     "r"(words[i + 2]), "r"(words[i + 3])
                   : "memory");
    }
  }
}

// kWidth neighbouring elements, of which some may lie outside the run.
template <int kWidth>
struct RunPiece {
  static constexpr uint32_t kWhole = (1u << kWidth) - 1;

  int64_t first;
  uint32_t present;  // A bit for each element.

  // `first` is above -kWidth.
  MYDEV_INLINE RunPiece(int64_t first, int64_t size) : first(first), present(kWhole) {
    if (size - first < kWidth) present = first < size ? (1u << (size - first)) - 1 : 0;
    if (first < 0) present &= kWhole << -first;
  }
  MYDEV_INLINE bool has(int i) const { return present >> i & 1; }

  template <class T>
  MYDEV_INLINE bool is_vector(const T* run) const {
    return present == kWhole && reinterpret_cast<uint64_t>(run + first) % alignof(Vector<T, kWidth>) == 0;
  }

  // Absent elements are zero. `stride` is the distance between elements in memory.
  template <class To, class T>
  MYDEV_INLINE Vector<To, kWidth> read(const T* run, int64_t stride = 1) const {
    if (stride == 1 && is_vector(run)) return load_vector<To, kWidth>(run + first);
    Vector<To, kWidth> values = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (has(i)) values[i] = load_vector<To, 1>(run + (first + i) * stride)[0];
    }
    return values;
  }

  template <class To, class T>
  MYDEV_INLINE Vector<To, kWidth> read_or(const T* run, To if_null) const {
    if (run) return read<To>(run);
    Vector<To, kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = if_null;
    return values;
  }

  template <class T, class From>
  MYDEV_INLINE void write(T* run, const Vector<From, kWidth>& values, int64_t stride = 1) const {
    if (stride == 1 && is_vector(run)) return store_whole(run + first, values);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (has(i)) run[(first + i) * stride] = cast<T>(values[i]);
    }
  }
};

}  // namespace mydev::device
