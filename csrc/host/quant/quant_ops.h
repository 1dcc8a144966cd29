// What the loops for quantised weights need of a vector type, beyond simd.h.
//
// Formats are laid out in blocks of 32 weights, so decoders use vectors of 32 bytes on every instruction set.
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

// A pointer that the compiler must hold in a register of its own.
template <class T>
MYDEV_INLINE T* Opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// The first lane of the result is the sum of a's, and the second that of b's.
MYDEV_INLINE auto SumsOf(F32x8 a, F32x8 b) {
  const F32x8 both = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13) +
                     __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
  const auto half = __builtin_shufflevector(both, both, 0, 1, 2, 3) + __builtin_shufflevector(both, both, 4, 5, 6, 7);
  return half + __builtin_shufflevector(half, half, 2, 3, 2, 3);
}

inline constexpr auto kAddInt32 = [](I32x8 a, I32x8 b) __attribute__((always_inline)) { return a + b; };
inline constexpr auto kAddInt16 = [](I32x8 a, I32x8 b) __attribute__((always_inline)) {
  return reinterpret_cast<I32x8>(reinterpret_cast<U16x16>(a) + reinterpret_cast<U16x16>(b));
};

// FoldLanes(FoldPairs(a, b), FoldPairs(c, d)) has, in each half, the four lanes there of a, of b, of c and of d
// combined.
MYDEV_INLINE I32x8 FoldPairs(I32x8 a, I32x8 b, auto combine) {
  return combine(__builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13),
                 __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15));
}
MYDEV_INLINE I32x8 FoldLanes(I32x8 a, I32x8 b, auto combine) {
  // As floats, each of these is one instruction.
  const auto left = reinterpret_cast<F32x8>(a), right = reinterpret_cast<F32x8>(b);
  return combine(reinterpret_cast<I32x8>(__builtin_shufflevector(left, right, 0, 2, 8, 10, 4, 6, 12, 14)),
                 reinterpret_cast<I32x8>(__builtin_shufflevector(left, right, 1, 3, 9, 11, 5, 7, 13, 15)));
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

  // 16 bytes from each place.
  MYDEV_INLINE static U8x32 LoadPair(const uint8_t* low, const uint8_t* high) {
    using Half = VectorOf<uint64_t, 2>::Type;
    return reinterpret_cast<U8x32>(__builtin_shufflevector(ReadAs<Half>(low), ReadAs<Half>(high), 0, 1, 2, 3));
  }
  MYDEV_INLINE static U8x32 LoadTwice(const uint8_t* from) { return LoadPair(from, from); }

  // 16 signed bytes, as 16-bit integers.
  MYDEV_INLINE static I32x8 WidenInt8(const uint8_t* from) {
    return reinterpret_cast<I32x8>(
        __builtin_convertvector(ReadAs<VectorOf<int8_t, 16>::Type>(from), VectorOf<int16_t, 16>::Type));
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
