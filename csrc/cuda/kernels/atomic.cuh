// Atomic updates of global or shared memory, for every element type. Values are of the element's compute type.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

template <class T>
using BitsOf = Conditional<sizeof(T) <= 2, Conditional<sizeof(T) == 1, uint8_t, uint16_t>,
                           Conditional<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class To, class From>
MYDEV_INLINE To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

// *target = update(*target), for elements of up to 8 bytes.
template <class T, class Update>
MYDEV_INLINE void atomic_update(T* target, Update update) {
  // The hardware swaps no single bytes, so a byte is swapped with its neighbour, which may lie just past the tensor.
  using Word = Conditional<sizeof(T) == 1, uint16_t, BitsOf<T>>;
  const uint32_t byte = reinterpret_cast<uint64_t>(target) % sizeof(Word);
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(target) - byte);
  const uint32_t shift = sizeof(T) < sizeof(Word) ? 8 * byte : 0;
  Word seen = *static_cast<volatile Word*>(word);
  Word expected;
  do {
    expected = seen;
    const auto before = static_cast<BitsOf<T>>(expected >> shift);
    const auto after = same_bits<BitsOf<T>>(cast<T>(update(cast<Compute<T>>(same_bits<T>(before)))));
    if (after == before) return;
    seen = atomicCAS(word, expected, Word(expected ^ (Word(before ^ after) << shift)));
  } while (seen != expected);
}

// The two parts of a complex number are added one after the other.
template <class T>
MYDEV_INLINE void atomic_add(T* target, Compute<T> value) {
  if constexpr (is_same<T, bool>) {
    if (value) *target = true;
  } else if constexpr (is_complex<T>) {
    atomic_add(&target->re, value.re);
    atomic_add(&target->im, value.im);
  } else if constexpr (is_same<T, float> || is_same<T, double>) {
    atomicAdd(target, value);
  } else if constexpr (sizeof(T) >= 4) {
    atomicAdd(reinterpret_cast<BitsOf<T>*>(target), static_cast<BitsOf<T>>(value));
  } else {
    atomic_update(target, [&](Compute<T> old) { return old + value; });
  }
}

// Not for Complex<double>.
template <class T>
MYDEV_INLINE void atomic_mul(T* target, Compute<T> value) {
  if constexpr (is_same<T, bool>) {
    if (!value) *target = false;
  } else {
    atomic_update(target, [&](Compute<T> old) { return old * value; });
  }
}

// NaN wins, here and in atomic_min.
template <class T>
MYDEV_INLINE void atomic_max(T* target, Compute<T> value) {
  if constexpr (is_same<T, bool>) {
    atomic_add(target, value);
  } else if constexpr (is_integral<T> && sizeof(T) >= 4) {
    atomicMax(target, value);
  } else {
    atomic_update(target, [&](Compute<T> old) { return maximum(old, value); });
  }
}

template <class T>
MYDEV_INLINE void atomic_min(T* target, Compute<T> value) {
  if constexpr (is_same<T, bool>) {
    atomic_mul(target, value);
  } else if constexpr (is_integral<T> && sizeof(T) >= 4) {
    atomicMin(target, value);
  } else {
    atomic_update(target, [&](Compute<T> old) { return minimum(old, value); });
  }
}

}  // namespace mydev::device
