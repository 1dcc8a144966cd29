// Loads and stores of whole vectors.
#pragma once

#include "csrc/cuda/kernels/types.cuh"

namespace mydev::device {

// As many elements as fill the widest access, 16 bytes.
template <class T>
static constexpr int kVectorWidth = 16 / sizeof(T);

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Vector {
  T values[kWidth];

  MYDEV_INLINE T& operator[](int i) { return values[i]; }
  MYDEV_INLINE const T& operator[](int i) const { return values[i]; }
};

// One access, converted to `To`. `source` must be aligned to the vector's size.
template <class To, int kWidth, class T>
MYDEV_INLINE Vector<To, kWidth> load_vector(const T* source) {
  // A bool tensor may hold any byte, as a view of another dtype.
  using Stored = Conditional<is_same<T, bool>, uint8_t, T>;
  const auto stored = *reinterpret_cast<const Vector<Stored, kWidth>*>(source);
  Vector<To, kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result[i] = cast<To>(cast<T>(stored[i]));
  return result;
}

template <class T, class From, int kWidth>
MYDEV_INLINE void store_vector(T* target, const Vector<From, kWidth>& values) {
  Vector<T, kWidth> stored;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) stored[i] = cast<T>(values[i]);
  *reinterpret_cast<Vector<T, kWidth>*>(target) = stored;
}

// One element, in its compute type.
template <class T>
MYDEV_INLINE Compute<T> load(const T* source) {
  return load_vector<Compute<T>, 1>(source)[0];
}

}  // namespace mydev::device
