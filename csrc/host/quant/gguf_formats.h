// Decoders of GGUF's block formats. A weight is `scale * (integer - kZero) + offset`.
//
// A decoder is made from a row, the number of a step in it, and how many groups that has. Scales() gives theirs.
// Integers() gives a piece of each group of a pair, a byte for each weight. Neither reads beyond the step's blocks.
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

// The bits of each byte from `low` on in the first half, and from `high` on in the second, masked.
MYDEV_INLINE U8x32 BitField(U8x32 bytes, uint32_t low, uint32_t high, uint8_t mask) {
  const U32x8 shifts = {low, low, low, low, high, high, high, high};
  return reinterpret_cast<U8x32>(reinterpret_cast<U32x8>(bytes) >> shifts) & mask;
}

MYDEV_INLINE U8x32 AboveNibbles(U8x32 bits) { return reinterpret_cast<U8x32>(reinterpret_cast<U32x8>(bits) << 4); }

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

  MYDEV_INLINE SmallBlocks(const uint8_t* row, int64_t step, int groups)
      : blocks_(row + step * kStepBytes), groups_(groups) {}

  MYDEV_INLINE StepScales Scales() const { return {Halves(0), kOffsets ? Halves(2) : F32x8{}}; }

  // What follows the header. A last group with no partner stands in for it.
  MYDEV_INLINE const uint8_t* Body(int group) const {
    return blocks_ + (group % 2 == 0 || group < groups_ ? group : group - 1) * kBlockBytes + kHeaderBytes;
  }

  MYDEV_INLINE U8x32 Integers(int pair, int piece) const {
    const uint8_t* low = Body(2 * pair);
    const uint8_t* high = Body(2 * pair + 1);
    const int64_t at = kBits == 8 ? piece * kPiece : kBits == 5 ? 4 : 0;
    const U8x32 bytes = V::LoadPair(low + at, high + at);
    if constexpr (kBits == 8) return bytes;
    const U8x32 nibbles = BitField(bytes, 4 * piece, 4 * piece, 15);
    if constexpr (kBits == 4) return nibbles;
    const U8x32 bits = V::LoadPair(low, high);
    const U8x32 spread = piece == 0 ? Spread<0>(bits) : Spread<2>(bits);
    const auto own_bit = reinterpret_cast<U8x32>(VectorOf<uint64_t, 4>::Type{} + 0x8040201008040201);
    return nibbles | (reinterpret_cast<U8x32>((spread & own_bit) == own_bit) & 16);
  }

 private:
  // Eight copies each of bytes kA and kA + 1 of each half.
  template <int kA, int kB = kA + 1, int kC = kA + 16, int kD = kA + 17>
  MYDEV_INLINE static U8x32 Spread(U8x32 bytes) {
    return __builtin_shufflevector(bytes, bytes, kA, kA, kA, kA, kA, kA, kA, kA, kB, kB, kB, kB, kB, kB, kB, kB,  //
                                   kC, kC, kC, kC, kC, kC, kC, kC, kD, kD, kD, kD, kD, kD, kD, kD);
  }

  // The float16 at byte `at` of each block. Each load starts where that falls into its own lane, and is blended in.
  template <int kLane = 0>
  MYDEV_INLINE F32x8 Halves(int at, U16x8 halves = U16x8{}) const {
    if constexpr (kLane < kStepGroups) {
      if (kLane < groups_) {
        const auto loaded = ReadAs<U16x8>(blocks_ + kLane * (kBlockBytes - 2) + at);
        constexpr auto kFrom = [](int lane) consteval { return lane == kLane ? lane + 8 : lane; };
        return Halves<kLane + 1>(
            at, V::Settled(__builtin_shufflevector(halves, loaded, kFrom(0), kFrom(1), kFrom(2), kFrom(3), kFrom(4),
                                                   kFrom(5), kFrom(6), kFrom(7))));
      }
    }
    return V::FromFloat16(halves);
  }

  const uint8_t* blocks_;
  int groups_;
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

  MYDEV_INLINE SuperBlocks(const uint8_t* row, int64_t step, int /*groups*/) : block_(row + step * kStepBytes) {}

  MYDEV_INLINE StepScales Scales() const {
    const F32x8 factors = V::FromFloat16(ReadAs<U16x8>(block_));
    const auto last_nibbles = ReadAs<uint32_t>(block_ + 12);
    return {SixBits(ReadAs<uint32_t>(block_ + 4), last_nibbles) * factors[0],
            SixBits(ReadAs<uint32_t>(block_ + 8), last_nibbles >> 4) * -factors[1]};
  }

  MYDEV_INLINE U8x32 Integers(int pair, int piece) const {
    const U8x32 nibbles = BitField(V::LoadTwice(block_ + kStepBytes - 128 + (2 * pair + piece) * kPiece), 0, 4, 15);
    if constexpr (kBits == 4) return nibbles;
    return nibbles | AboveNibbles(BitField(V::LoadTwice(block_ + 16 + piece * kPiece), 2 * pair, 2 * pair + 1, 1));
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

  MYDEV_INLINE SixBitBlocks(const uint8_t* row, int64_t step, int /*groups*/)
      : block_(row + (step & ~1) * kStepBytes), half_(step & 1) {}

  MYDEV_INLINE StepScales Scales() const {
    return {V::FromInt8(block_ + 192 + 8 * half_) * V::FromFloat16(U16x8{} + ReadAs<uint16_t>(block_ + 208)), F32x8{}};
  }

  MYDEV_INLINE U8x32 Integers(int pair, int /*piece*/) const {
    return BitField(ReadAs<U8x32>(block_ + 64 * half_ + int64_t{pair % 2} * 32), pair / 2 * 4, pair / 2 * 4, 15) |
           AboveNibbles(BitField(ReadAs<U8x32>(block_ + 128 + 32 * half_), 2 * pair, 2 * pair, 3));
  }

 private:
  const uint8_t* block_;
  int64_t half_;
};

}  // namespace mydev::host
