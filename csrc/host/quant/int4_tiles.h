// The loops for _weight_int4pack_mm. torch_ext/common/int4_tiles.h has the layout.
//
// Eight rows make a tile, and their scales lie side by side. So the GEMV gives each row a lane.
#pragma once

#include <cstdint>

#include "csrc/host/quant/gemv_loops.h"
#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class V, int kInnerTiles>
class Int4Tiles {
 public:
  static void Decode(const PackedWeights& shared, int64_t row, int64_t begin, int64_t count, float* out) {
    const PackedWeights weights = shared;
    const uint8_t* words = weights.data + (row & ~7) * weights.row_bytes + (row & 7) * kRowBytes;
    for (int64_t k = begin; k < begin + count; k += kChunk, out += kChunk) {
      const uint8_t* first = words + (k & -kSpan) * 4 + (k & (kSpan - 1)) / 8;
      const auto word = [&](int64_t quarter) __attribute__((always_inline)) {
        return V::Settled(I32x8{} + ReadAs<int32_t>(first + quarter * kRowBytes / 4));
      };
      const I32x8 low = __builtin_shufflevector(word(0), word(1), 0, 1, 10, 11, 4, 5, 14, 15);
      const I32x8 high = __builtin_shufflevector(word(2), word(3), 0, 1, 10, 11, 4, 5, 14, 15);
      const I32x8 nibbles =
          __builtin_shufflevector(low, high, 0, 1, 2, 3, 12, 13, 14, 15) >> I32x8{0, 16, 0, 16, 0, 16, 0, 16};
      const Affine affine = AffineOf(weights, row & ~7, k);
      MYDEV_UNROLL for (int64_t i = 0; i < kChunk / 8; ++i) {
        WriteTo(out + 8 * i,
                __builtin_convertvector(nibbles >> 4 * i & 15, F32x8) * affine.step[row & 7] + affine.lowest[row & 7]);
      }
    }
  }

  template <int kRows>
  static void Run(const QuantGemv& shared) {
    constexpr int kChains = 4 / kRows;
    const QuantGemv gemv = shared;
    const PackedWeights weights = *gemv.weights;
    for (int64_t column = gemv.begin; column < gemv.end; column += 8) {
      const uint8_t* tile = weights.data + column * weights.row_bytes;
      F32x8 sums[4] = {};
      for (int64_t span = 0; span < weights.depth; span += kSpan, tile += 8 * kRowBytes) {
        MYDEV_UNROLL for (int64_t i = 0; i < 8 * kRowBytes; i += kCacheLine)
            PrefetchToL1(tile + kWeightPrefetchBytes + i);
        I32x8 words[kRowBytes / 4];
        MYDEV_UNROLL for (int64_t i = 0; i < kRowBytes / 4; i += 4) TransposeWords(tile + 4 * i, words + i);
        for (int64_t chunk = 0; chunk < kWords; ++chunk) {
          const int64_t k = span + chunk * kChunk;
          PrefetchToL1(ScalesOf(weights, column, k + kScalesAhead));
          PrefetchToL2(ScalesOf(weights, column + 16, k));
          const Affine affine = AffineOf(weights, column, k);
          MYDEV_UNROLL for (int64_t i = 0; i < 8; ++i) {
            const I32x8 nibbles = words[i / 2 * kWords + chunk] >> i % 2 * 16;
            MYDEV_UNROLL for (int64_t j = 0; j < 4; ++j) {
              // A nibble stays where it is, and its step shrinks instead.
              const F32x8 values = __builtin_convertvector(nibbles & 15 << 4 * j, F32x8) *
                                       (affine.step * (1.0F / static_cast<float>(1 << 4 * j))) +
                                   affine.lowest;
              MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
                F32x8& sum = sums[r * kChains + j % kChains];
                sum = V::Settled(sum + values * gemv.x.At(r).words[k + 8 * j + i]);
              }
            }
          }
        }
      }
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
        F32x8 total = gemv.bias != nullptr ? ReadAs<F32x8>(gemv.bias + column) : F32x8{};
        MYDEV_UNROLL for (int chain = 0; chain < kChains; ++chain) total += sums[r * kChains + chain];
        WriteTo(gemv.out + r * weights.columns + column, total);
      }
    }
  }

 private:
  // A tile's rows take turns, each with this many words for each quarter, and so with a span of this many weights.
  static constexpr int64_t kWords = kInnerTiles / 2;
  static constexpr int64_t kSpan = kWords * kChunk;
  static constexpr int64_t kRowBytes = kSpan / 2;
  static constexpr int64_t kScalesAhead = 4 * int64_t{kChunk};

  // A weight is `nibble * step + lowest`.
  struct Affine {
    F32x8 step;
    F32x8 lowest;
  };

  MYDEV_INLINE static const char* ScalesOf(const PackedWeights& weights, int64_t row, int64_t k) {
    const int64_t pair_bytes = weights.scales_and_zeros.dtype == DType::kFloat32 ? 8 : 4;
    return static_cast<const char*>(weights.scales_and_zeros.data) +
           ((k >> weights.block_shift) * weights.columns + row) * pair_bytes;
  }

  // For the tile that starts at `row`.
  MYDEV_INLINE static Affine AffineOf(const PackedWeights& weights, int64_t row, int64_t k) {
    const char* pairs = ScalesOf(weights, row, k);
    const auto affine = [](F32x8 scales, F32x8 zeros)
                            __attribute__((always_inline)) { return Affine{scales, zeros - 8 * scales}; };
    if (weights.scales_and_zeros.dtype == DType::kBFloat16) {
      const auto bits = ReadAs<U32x8>(pairs);
      return affine(reinterpret_cast<F32x8>(bits << 16), reinterpret_cast<F32x8>(bits & 0xffff0000));
    }
    const bool is_half = weights.scales_and_zeros.dtype == DType::kFloat16;
    const F32x8 low = is_half ? V::FromFloat16(ReadAs<U16x8>(pairs)) : ReadAs<F32x8>(pairs);
    const F32x8 high = is_half ? V::FromFloat16(ReadAs<U16x8>(pairs + 16)) : ReadAs<F32x8>(pairs + 32);
    return affine(__builtin_shufflevector(low, high, 0, 2, 4, 6, 8, 10, 12, 14),
                  __builtin_shufflevector(low, high, 1, 3, 5, 7, 9, 11, 13, 15));
  }

  // Four words of each row become four vectors.
  MYDEV_INLINE static void TransposeWords(const uint8_t* first, I32x8* words) {
    I32x8 rows[4];
    MYDEV_UNROLL for (int64_t i = 0; i < 4; ++i) {
      rows[i] = reinterpret_cast<I32x8>(V::LoadPair(first + i * kRowBytes, first + (i + 4) * kRowBytes));
    }
    const auto interleave = [](I32x8 a, I32x8 b, I32x8* out) __attribute__((always_inline)) {
      out[0] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
      out[1] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    };
    I32x8 even[2], odd[2];
    interleave(rows[0], rows[2], even);
    interleave(rows[1], rows[3], odd);
    interleave(even[0], odd[0], words);
    interleave(even[1], odd[1], words + 2);
  }
};

}  // namespace mydev::host
