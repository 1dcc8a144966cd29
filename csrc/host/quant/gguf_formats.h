// Decoders of GGUF's block formats. A weight is `scale * (integer - kZero) + offset`.
//
// A decoder is made from a row and the number of a step in it. Scales() gives those of the step's first `groups`
// groups, and Integers() those of one chunk, a byte each. Neither reads beyond the blocks that hold them.
#pragma once

#include <cstdint>

#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

struct StepScales {
  F32x8 scales;
  F32x8 offsets;
};

// Bits [first, first + count) of each byte, moved to bit `to`.
MYDEV_INLINE U8x32 BitField(U8x32 bytes, int first, int count, int to = 0) {
  const auto words = reinterpret_cast<U32x8>(bytes);
  const uint32_t mask = ((1U << count) - 1) * 0x01010101 << to;
  return reinterpret_cast<U8x32>((first >= to ? words >> (first - to) : words << (to - first)) & mask);
}

// Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0. A block of 32 weights has a float16 scale, perhaps a float16 offset, perhaps 32
// fifth bits, and then signed bytes or nibbles. The low nibbles are the first 16 weights.
template <class V, int kWidth, bool kOffsets>
class SmallBlocks {
 public:
  static constexpr int kBits = kWidth;
  static constexpr int kGroupSize = 32;
  static constexpr bool kHasOffsets = kOffsets;
  static constexpr int kZero = kOffsets || kBits == 8 ? 0 : 1 << (kBits - 1);
  static constexpr int64_t kHeaderBytes = kOffsets ? 4 : 2;
  static constexpr int64_t kBlockBytes = kHeaderBytes + int64_t{4} * kBits;
  static constexpr int64_t kStepBytes = kStepGroups * kBlockBytes;

  MYDEV_INLINE SmallBlocks(const uint8_t* row, int64_t step) : blocks_(row + step * kStepBytes) {}

  MYDEV_INLINE StepScales Scales(int groups) const {
    return {Halves(0, groups), kOffsets ? Halves(2, groups) : F32x8{}};
  }

  MYDEV_INLINE U8x32 Integers(int chunk) const {
    const uint8_t* body = blocks_ + chunk * kBlockBytes + kHeaderBytes;
    if constexpr (kBits == 8) return ReadAs<U8x32>(body);
    const auto twice = reinterpret_cast<U32x8>(V::LoadTwice(body + (kBits == 5 ? 4 : 0)));
    const U8x32 nibbles = reinterpret_cast<U8x32>(twice >> U32x8{0, 0, 0, 0, 4, 4, 4, 4}) & 15;
    if constexpr (kBits == 4) return nibbles;
    const auto bits = reinterpret_cast<U8x32>(U32x8{} + ReadAs<uint32_t>(body));
    const U8x32 spread = __builtin_shufflevector(bits, bits, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1,  //
                                                 18, 18, 18, 18, 18, 18, 18, 18, 19, 19, 19, 19, 19, 19, 19, 19);
    const auto own_bit = reinterpret_cast<U8x32>(VectorOf<uint64_t, 4>::Type{} + 0x8040201008040201);
    return nibbles | (reinterpret_cast<U8x32>((spread & own_bit) == own_bit) & 16);
  }

 private:
  // The float16 at byte `at` of each block. Each load starts where that falls into its own lane, and is blended in.
  template <int kLane = 0>
  MYDEV_INLINE F32x8 Halves(int at, int groups, U16x8 halves = U16x8{}) const {
    if constexpr (kLane < kStepGroups) {
      if (kLane < groups) {
        const auto loaded = ReadAs<U16x8>(blocks_ + kLane * (kBlockBytes - 2) + at);
        constexpr auto kFrom = [](int lane) consteval { return lane == kLane ? lane + 8 : lane; };
        return Halves<kLane + 1>(at, groups,
                                 V::Settled(__builtin_shufflevector(halves, loaded, kFrom(0), kFrom(1), kFrom(2),
                                                                    kFrom(3), kFrom(4), kFrom(5), kFrom(6), kFrom(7))));
      }
    }
    return V::FromFloat16(halves);
  }

  const uint8_t* blocks_;
};

// Q4_K and Q5_K. A block of 256 weights has two float16 factors, 12 bytes with a 6-bit scale and minimum for each
// group, perhaps 32 bytes whose bit i is the fifth of group i, and then 32 bytes of nibbles for each two groups.
template <class V, int kWidth>
class SuperBlocks {
 public:
  static constexpr int kBits = kWidth;
  static constexpr int kGroupSize = 32;
  static constexpr bool kHasOffsets = true;
  static constexpr int kZero = 0;
  static constexpr int64_t kStepBytes = 16 + 32 * kBits;

  MYDEV_INLINE SuperBlocks(const uint8_t* row, int64_t step) : block_(row + step * kStepBytes) {}

  MYDEV_INLINE StepScales Scales(int /*groups*/) const {
    const F32x8 factors = V::FromFloat16(ReadAs<U16x8>(block_));
    const auto last_nibbles = ReadAs<uint32_t>(block_ + 12);
    return {SixBits(ReadAs<uint32_t>(block_ + 4), last_nibbles) * factors[0],
            SixBits(ReadAs<uint32_t>(block_ + 8), last_nibbles >> 4) * -factors[1]};
  }

  MYDEV_INLINE U8x32 Integers(int chunk) const {
    const U8x32 nibbles =
        BitField(ReadAs<U8x32>(block_ + kStepBytes - 128 + int64_t{chunk / 2} * 32), chunk % 2 * 4, 4);
    return kBits == 4 ? nibbles : nibbles | BitField(ReadAs<U8x32>(block_ + 16), chunk, 1, 4);
  }

 private:
  // The first four numbers fill the low bits of `bytes`. The last four have their top bits above those.
  MYDEV_INLINE static F32x8 SixBits(uint32_t bytes, uint32_t nibbles) {
    const uint64_t all = (bytes & 0x3f3f3f3f) | uint64_t{(nibbles & 0x0f0f0f0f) | (bytes >> 2 & 0x30303030)} << 32;
    return V::FromInt8(&all);
  }

  const uint8_t* block_;
};

// Q6_K. A block of 256 weights has 128 bytes of low nibbles, 64 of top bits, a signed byte to scale each group of 16,
// and a float16 factor. Each step has half of the first three.
template <class V>
class SixBitBlocks {
 public:
  static constexpr int kBits = 6;
  static constexpr int kGroupSize = 16;
  static constexpr bool kHasOffsets = false;
  static constexpr int kZero = 32;
  static constexpr int64_t kStepBytes = 105;

  MYDEV_INLINE SixBitBlocks(const uint8_t* row, int64_t step)
      : block_(row + (step & ~1) * kStepBytes), half_(step & 1) {}

  MYDEV_INLINE StepScales Scales(int /*groups*/) const {
    return {V::FromInt8(block_ + 192 + 8 * half_) * V::FromFloat16(U16x8{} + ReadAs<uint16_t>(block_ + 208)), F32x8{}};
  }

  MYDEV_INLINE U8x32 Integers(int chunk) const {
    return BitField(ReadAs<U8x32>(block_ + 64 * half_ + int64_t{chunk % 2} * 32), chunk / 2 * 4, 4) |
           BitField(ReadAs<U8x32>(block_ + 128 + 32 * half_), 2 * chunk, 2, 4);
  }

 private:
  const uint8_t* block_;
  int64_t half_;
};

}  // namespace mydev::host
