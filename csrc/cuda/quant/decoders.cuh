// A decoder for each weight format. Sizes are in csrc/core/block_formats.h, or in the table of packed_gemm.cc.
//
// values(block, i) gives the four numbers from position i of a block, and affine(block, i) turns a run of them into
// weights. The GGUF formats' scales are float16, and all their fields little-endian.
#pragma once

#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

struct Affine {
  float scale = 1;
  float offset = -0.0f;  // Adding it changes nothing, so the compiler drops it.
};

using Quad = Vector<float, 4>;

// Each byte less `zero`. A byte under the exponent of 2^23 is a float already, which spares the slow conversion unit.
MYDEV_INLINE Quad bytes_less(uint32_t bytes, int zero) {
  Quad values;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    values[i] = __uint_as_float(__byte_perm(bytes, 0x4b000000, 0x7650 + i)) - (0x1p23f + zero);
  return values;
}

MYDEV_INLINE Quad signed_bytes(uint32_t bytes) { return bytes_less(bytes ^ 0x80808080, 128); }

// The field of `bits` at `shift` in each byte.
MYDEV_INLINE uint32_t byte_fields(uint32_t bytes, int shift, int bits) {
  return (bytes >> shift) & (((1u << bits) - 1) * 0x01010101);
}

// 16 bytes from `start`: their low nibbles come first, then their high ones.
MYDEV_INLINE uint32_t split_nibbles(auto block, int start, int i) {
  return byte_fields(block.word(start + i % 16), i / 16 * 4, 4);
}

// The word at `start` has each position's fifth bit.
MYDEV_INLINE uint32_t five_bit_codes(auto block, int start, int i) {
  const uint32_t fifth = (block.word(start) >> i) & 0xf;
  return split_nibbles(block, start + 4, i) | ((fifth * 0x02040810) & 0x10101010);
}

struct ScaleFirst {
  MYDEV_INLINE static Affine affine(auto block, int) { return {block.half(0)}; }
};

struct ScaleAndMinimumFirst {
  MYDEV_INLINE static Affine affine(auto block, int) { return {block.half(0), block.half(2)}; }
};

struct Q8_0 : ScaleFirst {
  MYDEV_INLINE static Quad values(auto block, int i) { return signed_bytes(block.word(2 + i)); }
};

struct Q4_0 : ScaleFirst {
  MYDEV_INLINE static Quad values(auto block, int i) { return bytes_less(split_nibbles(block, 2, i), 8); }
};

struct Q4_1 : ScaleAndMinimumFirst {
  MYDEV_INLINE static Quad values(auto block, int i) { return bytes_less(split_nibbles(block, 4, i), 0); }
};

struct Q5_0 : ScaleFirst {
  MYDEV_INLINE static Quad values(auto block, int i) { return bytes_less(five_bit_codes(block, 2, i), 16); }
};

struct Q5_1 : ScaleAndMinimumFirst {
  MYDEV_INLINE static Quad values(auto block, int i) { return bytes_less(five_bit_codes(block, 4, i), 0); }
};

// Eight parts of 32, each with a 6-bit multiple of the block's scale and of its minimum. The first four parts have
// theirs in a byte each; the others have a nibble, and the top bits of those bytes.
struct EightParts {
  MYDEV_INLINE static Affine affine(auto block, int i) {
    const int shift = i / 32 % 4 * 8;
    const auto multiple = [&](int which) {
      const uint32_t own = block.word(4 + 4 * which) >> shift;
      const uint32_t nibble = (block.word(12) >> (shift + 4 * which)) & 0xf;
      return static_cast<float>(i < 128 ? own & 0x3f : nibble | ((own >> 2) & 0x30));
    };
    return {block.half(0) * multiple(0), -block.half(2) * multiple(1)};
  }

  // Two parts share 32 bytes.
  MYDEV_INLINE static uint32_t nibbles(auto block, int start, int i) {
    return byte_fields(block.word(start + i / 64 * 32 + i % 32), i / 32 % 2 * 4, 4);
  }
};

struct Q4_K : EightParts {
  MYDEV_INLINE static Quad values(auto block, int i) { return bytes_less(nibbles(block, 16, i), 0); }
};

struct Q5_K : EightParts {
  MYDEV_INLINE static Quad values(auto block, int i) {
    return bytes_less(nibbles(block, 48, i) | (byte_fields(block.word(16 + i % 32), i / 32, 1) << 4), 0);
  }
};

// Low nibbles, pairs of high bits, a signed multiple for every 16, and last the scale. The halves lie apart.
struct Q6_K {
  MYDEV_INLINE static Affine affine(auto block, int i) {
    return {block.half(208) * static_cast<int8_t>(block.bytes[192 + i / 16])};
  }
  MYDEV_INLINE static Quad values(auto block, int i) {
    const uint32_t low = byte_fields(block.word(i / 128 * 64 + i % 64), i / 64 % 2 * 4, 4);
    const uint32_t high = byte_fields(block.word(128 + i / 128 * 32 + i % 32), i / 32 % 4 * 2, 2);
    return bytes_less(low | (high << 4), 32);
  }
};

// Plain elements of one byte. The epilogue scales them, so they reach the tensor cores exactly.
template <class Element>
struct Unscaled;

template <>
struct Unscaled<int8_t> {
  MYDEV_INLINE static Affine affine(auto, int) { return {}; }
  MYDEV_INLINE static Quad values(auto block, int i) { return signed_bytes(block.word(i)); }
};

// A finite float8's fields, moved to their places in a float, lack only the difference between the two biases.
template <int kMantissa, int kBias, uint32_t kLargest, uint32_t kOverflow, uint32_t kNan>
struct Unscaled<Float8<kMantissa, kBias, kLargest, kOverflow, kNan>> {
  MYDEV_INLINE static Affine affine(auto, int) { return {}; }
  MYDEV_INLINE static Quad values(auto block, int i) {
    const uint32_t word = block.word(i), magnitudes = word & 0x7f7f7f7f;
    // The top bit of each byte that is not finite.
    const uint32_t special =
        kNan == 0x80 ? word & ~(magnitudes + 0x7f7f7f7f) : magnitudes + (0x7f - kLargest) * 0x01010101;
    if ((special & 0x80808080) != 0) {
      using Element = Float8<kMantissa, kBias, kLargest, kOverflow, kNan>;
      return load_vector<float, 4>(reinterpret_cast<const Element*>(block.bytes + i));
    }
    Quad values;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int32_t shifted = static_cast<int32_t>(word << (24 - 8 * j)) >> (kMantissa + 1);
      values[j] =
          __uint_as_float(shifted & (0x80000000 | 0x7f << (23 - kMantissa))) * __uint_as_float((254 - kBias) << 23);
    }
    return values;
  }
};

// bitsandbytes' NF4 and FP4. Lines follow each other with no gap, so their stride tells their length.
struct CodebookNibbles {
  MYDEV_INLINE static Affine affine(auto block, int) {
    const auto& operand = block.operand;
    const auto* scales = static_cast<const float*>(operand.scales);
    const int64_t group = (2 * block.line * operand.line_stride + block.depth) >> operand.group_shift;
    if (operand.scale_indices == nullptr) return {scales[group]};
    return {operand.scale_code[operand.scale_indices[group]] * scales[group >> 8] + *operand.scale_offset};
  }
  MYDEV_INLINE static Quad values(auto block, int i) {
    Quad values;
#pragma unroll
    for (int j = 0; j < 4; ++j) values[j] = block.operand.code[(block.word(0) >> (4 * ((i + j) ^ 1))) & 0xf];
    return values;
  }
};

// What _convert_weight_to_int4pack makes. A block has four quarters, and quarter q holds the positions 2q and 2q + 1 of
// every run. A word of it serves four runs: a nibble each in its low half for the even position, likewise the odd.
struct Int4Tiles {
  MYDEV_INLINE static Affine affine(auto block, int i) {
    const auto scale_and_zero = block.group_scales(i);
    return {scale_and_zero[0], scale_and_zero[1]};
  }
  MYDEV_INLINE static Quad values(auto block, int i) {
    constexpr int kQuarter = decltype(block)::kBytes / 4;
    const int start = i % 8 / 2 * kQuarter + i / 32 * 4;
    const int run = i / 8 % 4;
    const uint32_t bytes = __byte_perm(block.word(start), block.word(start + kQuarter), run < 2 ? 0x6420 : 0x7531);
    return bytes_less(byte_fields(bytes, run % 2 * 4, 4), 8);
  }
};

}  // namespace mydev::device
