// The vector operations that the kernels are written in, for AVX-512.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace mydev::host::avx512 {

inline constexpr int kLanes = 16;
inline constexpr int kTileVectors = 4;
inline constexpr int kRegisters = 32;

using Vec = __m512;
using Mask = __mmask16;

// Lanes [first, last), both within [0, kLanes].
inline Mask Lanes(int first, int last) { return ((1U << last) - 1) & (~0U << first); }

inline Vec Broadcast(float value) { return _mm512_set1_ps(value); }
inline Vec Load(const float* from) { return _mm512_loadu_ps(from); }
inline Vec Load(const float* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
inline void Store(float* to, Vec value) { _mm512_storeu_ps(to, value); }
inline void Store(float* to, Vec value, Mask mask) { _mm512_mask_storeu_ps(to, mask, value); }
inline Vec MultiplyAdd(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline float Sum(Vec value) { return _mm512_reduce_add_ps(value); }
inline float Largest(Vec value) { return _mm512_reduce_max_ps(value); }

// The even and the odd lanes of `low` followed by those of `high`.
inline Vec EvenLanes(Vec low, Vec high) {
  return _mm512_permutex2var_ps(low, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30),
                                high);
}
inline Vec OddLanes(Vec low, Vec high) {
  return _mm512_permutex2var_ps(low, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31),
                                high);
}

// Each round moves one bit of the lane number into the row number.
[[gnu::always_inline]] inline void TransposeSquare(Vec (&rows)[kLanes]) {
  MYDEV_UNROLL for (int bit = 1; bit < kLanes; bit *= 2) {
    Vec next[kLanes];
    MYDEV_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = EvenLanes(rows[2 * i], rows[2 * i + 1]);
      next[i + kLanes / 2] = OddLanes(rows[2 * i], rows[2 * i + 1]);
    }
    MYDEV_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

}  // namespace mydev::host::avx512

#define MYDEV_SIMD avx512
