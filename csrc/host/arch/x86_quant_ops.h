// PortableQuantOps, which says what each member does, for AVX2 and up.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

struct X86QuantOps {
  MYDEV_INLINE static F32x8 FromFloat16(U16x8 halves) { return _mm256_cvtph_ps(reinterpret_cast<__m128i>(halves)); }
  MYDEV_INLINE static F32x8 FromInt8(const void* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
  }
  MYDEV_INLINE static U8x32 LoadPair(const uint8_t* low, const uint8_t* high) {
    return reinterpret_cast<U8x32>(_mm256_set_m128i(ReadAs<__m128i>(high), ReadAs<__m128i>(low)));
  }
  MYDEV_INLINE static U8x32 LoadTwice(const uint8_t* from) {
    return reinterpret_cast<U8x32>(_mm256_broadcastsi128_si256(ReadAs<__m128i>(from)));
  }
  MYDEV_INLINE static I32x8 WidenInt8(const uint8_t* from) {
    return reinterpret_cast<I32x8>(_mm256_cvtepi8_epi16(ReadAs<__m128i>(from)));
  }

  MYDEV_INLINE static I32x8 MultiplyInt8(I32x8 a, I32x8 b) {
    return reinterpret_cast<I32x8>(_mm256_maddubs_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  }
  MYDEV_INLINE static I32x8 MultiplyInt16(I32x8 a, I32x8 b) {
    return reinterpret_cast<I32x8>(_mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  }
#ifdef __AVX512BW__
  using I32x16 = VectorOf<int32_t, 16>::Type;
  MYDEV_INLINE static I32x16 MultiplyInt8(I32x16 a, I32x16 b) {
    return reinterpret_cast<I32x16>(_mm512_maddubs_epi16(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
  }
  MYDEV_INLINE static I32x16 MultiplyInt16(I32x16 a, I32x16 b) {
    return reinterpret_cast<I32x16>(_mm512_madd_epi16(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
  }
#endif

  MYDEV_INLINE static auto Settled(auto value) {
    asm volatile("" : "+v"(value));
    return value;
  }

  // Looks up each of a float's four bytes in a table of its own, since byte shuffles are the fast ones.
  class Codebook {
   public:
    MYDEV_INLINE explicit Codebook(const float* code) {
      uint8_t planes[4][16];
      for (int i = 0; i < 64; ++i) planes[i % 4][i / 4] = reinterpret_cast<const uint8_t*>(code)[i];
      MYDEV_UNROLL for (int i = 0; i < 4; ++i) planes_[i] = reinterpret_cast<__m256i>(LoadTwice(planes[i]));
    }

    MYDEV_INLINE void LookUp(const uint8_t* bytes, F32x8 (&values)[4]) const {
      // Each byte goes to 16 bits of its own, in the order that the interleaving below undoes.
      constexpr U16x16 kOrder = U16x16{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15} | 0x8000;
      const __m256i spread =
          _mm256_shuffle_epi8(reinterpret_cast<__m256i>(LoadTwice(bytes)), reinterpret_cast<__m256i>(kOrder));
      __m256i copies = _mm256_set1_epi16(0x1001);
      asm("" : "+v"(copies));  // Or the product becomes a shift, and shifts compete with shuffles.
      const __m256i nibbles = _mm256_srli_epi16(_mm256_mullo_epi16(spread, copies), 4);
      __m256i found[4];
      MYDEV_UNROLL for (int i = 0; i < 4; ++i) found[i] = _mm256_shuffle_epi8(planes_[i], nibbles);
      const __m256i low[] = {_mm256_unpacklo_epi8(found[0], found[1]), _mm256_unpackhi_epi8(found[0], found[1])};
      const __m256i high[] = {_mm256_unpacklo_epi8(found[2], found[3]), _mm256_unpackhi_epi8(found[2], found[3])};
      MYDEV_UNROLL for (int64_t i = 0; i < 2; ++i) {
        values[2 * i] = _mm256_castsi256_ps(_mm256_unpacklo_epi16(low[i], high[i]));
        values[2 * i + 1] = _mm256_castsi256_ps(_mm256_unpackhi_epi16(low[i], high[i]));
      }
    }

   private:
    __m256i planes_[4];
  };
};

}  // namespace mydev::host
