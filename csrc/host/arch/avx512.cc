// The vector type of AVX-512.
#include <immintrin.h>

#include "csrc/host/arch/kernel_table.h"
#include "csrc/host/arch/x86_quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

struct Avx512 : X86QuantOps {
  static constexpr int kLanes = 16;
  static constexpr int kTileVectors = 4;
  static constexpr int kRegisters = 32;

  using Vec = __m512;
  using Mask = __mmask16;

  // Lanes [first, last), both within [0, kLanes].
  static Mask MaskOf(int first, int last) { return ((1U << last) - 1) & (~0U << first); }

  static Vec Broadcast(float value) { return _mm512_set1_ps(value); }
  static Vec Load(const float* from) { return _mm512_loadu_ps(from); }
  static Vec Load(const float* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
  static void Store(float* to, Vec value) { _mm512_storeu_ps(to, value); }
  static void Store(float* to, Vec value, Mask mask) { _mm512_mask_storeu_ps(to, mask, value); }
  static Vec MultiplyAdd(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
  static Vec SquareRoot(Vec a) { return _mm512_sqrt_ps(a); }
  static Vec Greater(Vec a, Vec b) { return _mm512_max_ps(a, b); }
  static Vec Lesser(Vec a, Vec b) { return _mm512_min_ps(a, b); }
  static void KeepInRegister(Vec& value) { asm("" : "+v"(value)); }
  static float Sum(Vec value) { return _mm512_reduce_add_ps(value); }
  static float Largest(Vec value) { return _mm512_reduce_max_ps(value); }

  static void StoreFloat16(void* to, Vec value) {
    _mm256_storeu_epi16(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
  static Vec LoadFloat16(const void* from) { return _mm512_cvtph_ps(_mm256_loadu_epi16(from)); }
  static Vec LoadHighHalves(const void* from) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(from)), 16));
  }
  static void StoreHighHalves(void* to, Vec value) {
    _mm256_storeu_epi16(to, _mm512_cvtepi32_epi16(_mm512_srli_epi32(_mm512_castps_si512(value), 16)));
  }

  // The even and the odd lanes of `low` followed by those of `high`.
  static Vec EvenLanes(Vec low, Vec high) {
    return _mm512_permutex2var_ps(low, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30),
                                  high);
  }
  static Vec OddLanes(Vec low, Vec high) {
    return _mm512_permutex2var_ps(low, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31),
                                  high);
  }

  // Each round moves one bit of the lane number into the row number.
  [[gnu::always_inline]] static void TransposeSquare(Vec (&rows)[kLanes]) {
    MYDEV_UNROLL for (int bit = 1; bit < kLanes; bit *= 2) {
      Vec next[kLanes];
      MYDEV_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
        next[i] = EvenLanes(rows[2 * i], rows[2 * i + 1]);
        next[i + kLanes / 2] = OddLanes(rows[2 * i], rows[2 * i + 1]);
      }
      MYDEV_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
    }
  }
};

extern constinit const InstructionSet kAvx512 = InstructionSetOf<Avx512>();

}  // namespace mydev::host
