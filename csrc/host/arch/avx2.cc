// The vector type of AVX2 with FMA and F16C. Every vector type has these members.
#include <immintrin.h>

#include "csrc/host/arch/kernel_table.h"
#include "csrc/host/arch/x86_quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

struct Avx2 : X86QuantOps {
  static constexpr int kLanes = 8;
  static constexpr int kTileVectors = 2;  // The width of the GEMM micro-kernel's tile.
  static constexpr int kRegisters = 16;

  using Vec = __m256;
  using Mask = __m256i;

  // Lanes [first, last), both within [0, kLanes].
  static Mask MaskOf(int first, int last) {
    const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_andnot_si256(_mm256_cmpgt_epi32(_mm256_set1_epi32(first), lane),
                               _mm256_cmpgt_epi32(_mm256_set1_epi32(last), lane));
  }

  static Vec Broadcast(float value) { return _mm256_set1_ps(value); }
  static Vec Load(const float* from) { return _mm256_loadu_ps(from); }
  static Vec Load(const float* from, Mask mask) { return _mm256_maskload_ps(from, mask); }
  static void Store(float* to, Vec value) { _mm256_storeu_ps(to, value); }
  static void Store(float* to, Vec value, Mask mask) { _mm256_maskstore_ps(to, mask, value); }
  static Vec MultiplyAdd(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
  static Vec SquareRoot(Vec a) { return _mm256_sqrt_ps(a); }
  // These give b if either is NaN.
  static Vec Greater(Vec a, Vec b) { return _mm256_max_ps(a, b); }
  static Vec Lesser(Vec a, Vec b) { return _mm256_min_ps(a, b); }
  static void KeepInRegister(Vec& value) { asm("" : "+v"(value)); }

  // Rounds to nearest, ties to even.
  static void StoreFloat16(void* to, Vec value) {
    _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
  static Vec LoadFloat16(const void* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }

  // The high 16 bits of each lane; the low ones load as zeros. One shuffle could load them, but its constant would take
  // a register from the sums of a GEMV.
  static Vec LoadHighHalves(const void* from) {
    const __m256i low = _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
    return _mm256_castsi256_ps(_mm256_slli_epi32(low, 16));
  }
  static void StoreHighHalves(void* to, Vec value) {
    const __m256i low = _mm256_srli_epi32(_mm256_castps_si256(value), 16);
    _mm_storeu_si128(static_cast<__m128i*>(to),
                     _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
  }

  static float Sum(Vec value) {
    const __m128 half = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
  }

  static float Largest(Vec value) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return half[0] > half[1] ? half[0] : half[1];
  }

  // The even lanes of `low` followed by those of `high`.
  static Vec EvenLanes(Vec low, Vec high) {
    return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps(low, high, 0x88)), 0xd8));
  }

  // Transposes each square of four, by swapping single lanes and then pairs.
  [[gnu::always_inline]] static void TransposeHalves(const Vec (&rows)[kLanes], Vec (&quads)[kLanes]) {
    MYDEV_UNROLL for (int i = 0; i < kLanes; i += 4) {
      const Vec low[] = {_mm256_unpacklo_ps(rows[i], rows[i + 1]), _mm256_unpacklo_ps(rows[i + 2], rows[i + 3])};
      const Vec high[] = {_mm256_unpackhi_ps(rows[i], rows[i + 1]), _mm256_unpackhi_ps(rows[i + 2], rows[i + 3])};
      quads[i] = _mm256_shuffle_ps(low[0], low[1], 0x44);
      quads[i + 1] = _mm256_shuffle_ps(low[0], low[1], 0xee);
      quads[i + 2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
      quads[i + 3] = _mm256_shuffle_ps(high[0], high[1], 0xee);
    }
  }

  // Only the last round crosses between halves, which is slow.
  [[gnu::always_inline]] static void TransposeSquare(Vec (&rows)[kLanes]) {
    Vec quads[kLanes];
    TransposeHalves(rows, quads);
    MYDEV_UNROLL for (int i = 0; i < 4; ++i) {
      rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
      rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
  }

  // Optional. The loads do the slow round.
  [[gnu::always_inline]] static void LoadTransposed(const float* from, int64_t stride, Vec (&rows)[kLanes]) {
    Vec halves[kLanes];
    MYDEV_UNROLL for (int i = 0; i < 4; ++i, StepRow(from, stride)) {
      halves[i] = _mm256_loadu2_m128(from + 4 * stride, from);
      halves[i + 4] = _mm256_loadu2_m128(from + 4 * stride + 4, from + 4);
    }
    TransposeHalves(halves, rows);
  }
};

extern constinit const InstructionSet kAvx2 = InstructionSetOf<Avx2>();

}  // namespace mydev::host
