// What the loops for quantised weights need of a vector type, beyond simd.h.
//
// Formats are laid out in chunks of 32 weights, so decoders use vectors of 32 bytes on every instruction set.
#pragma once

#include <cstdint>

#include "csrc/host/simd.h"

namespace mydev::host {

using U8x32 = VectorOf<uint8_t, 32>::Type;
using U16x8 = VectorOf<uint16_t, 8>::Type;
using U16x16 = VectorOf<uint16_t, 16>::Type;
using I32x8 = VectorOf<int32_t, 8>::Type;
using U32x8 = VectorOf<uint32_t, 8>::Type;
using F32x8 = VectorOf<float, 8>::Type;

template <class T>
MYDEV_INLINE T ReadAs(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
MYDEV_INLINE void WriteTo(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

MYDEV_INLINE float SumOf(F32x8 value) {
  const auto half =
      __builtin_shufflevector(value, value, 0, 1, 2, 3) + __builtin_shufflevector(value, value, 4, 5, 6, 7);
  const auto quarter = half + __builtin_shufflevector(half, half, 2, 3, 2, 3);
  return quarter[0] + quarter[1];
}

// Defines the operations, for any processor. A vector type derives from this, or from a faster class with its members.
struct PortableQuantOps {
  MYDEV_INLINE static F32x8 FromFloat16(U16x8 halves) {
    const U32x8 bits = __builtin_convertvector(halves, U32x8);
    const U32x8 magnitude = (bits & 0x7fff) << 13;
    const F32x8 subnormal = __builtin_convertvector(bits & 0x3ff, F32x8) * 0x1p-24F;
    const U32x8 rebiased = magnitude >= 31 << 23 ? magnitude | 0x7f800000 : magnitude + (112 << 23);
    return reinterpret_cast<F32x8>((magnitude < 1 << 23 ? reinterpret_cast<U32x8>(subnormal) : rebiased) |
                                   (bits & 0x8000) << 16);
  }

  MYDEV_INLINE static F32x8 FromInt8(const void* from) {
    return __builtin_convertvector(ReadAs<VectorOf<int8_t, 8>::Type>(from), F32x8);
  }

  // 16 bytes, in both halves.
  MYDEV_INLINE static U8x32 LoadTwice(const uint8_t* from) {
    U8x32 bytes = {};
    for (int i = 0; i < 32; ++i) bytes[i] = from[i % 16];
    return bytes;
  }

  // Half of the signed bytes, as 16-bit integers.
  MYDEV_INLINE static I32x8 WidenHalf(U8x32 bytes, int half) {
    VectorOf<int16_t, 16>::Type wide = {};
    for (int i = 0; i < 16; ++i)
      wide[i] = static_cast<int8_t>(bytes[16 * half + i]);  // NOLINT(*-signed-char-misuse,cert-str34-c)
    return reinterpret_cast<I32x8>(wide);
  }

  // Unsigned bytes times signed ones, with neighbours added into 16 bits. `Words` is a vector of int32_t.
  template <class Words>
  MYDEV_INLINE static Words MultiplyInt8(Words a, Words b) {
    Words sums = {};
    for (unsigned i = 0; i < sizeof(Words) / 4; ++i) {
      const auto product = [&](int shift) {
        return static_cast<uint8_t>(a[i] >> shift) * static_cast<int8_t>(b[i] >> shift);
      };
      sums[i] = ((product(0) + product(8)) & 0xffff) | (product(16) + product(24)) << 16;
    }
    return sums;
  }

  // Signed 16-bit integers, with neighbouring products added into 32 bits.
  template <class Words>
  MYDEV_INLINE static Words MultiplyInt16(Words a, Words b) {
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
  }

  // Makes the compiler finish a vector here, in a register. It would reorder sums into more registers than there are.
  MYDEV_INLINE static auto Settled(auto value) { return value; }

  class Codebook {
   public:
    MYDEV_INLINE explicit Codebook(const float* code) : code_(code) {}

    // The values of 32 nibbles, the high one of each byte first.
    MYDEV_INLINE void LookUp(const uint8_t* bytes, F32x8 (&values)[4]) const {
      for (int i = 0; i < 32; ++i) values[i / 8][i % 8] = code_[bytes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    }

   private:
    const float* code_;
  };
};

}  // namespace mydev::host
