// The decoder for _weight_int4pack_mm, like those of float_formats.h. torch_ext/common/int4_tiles.h has the layout.
#pragma once

#include <cstdint>

#include "csrc/host/quant/float_formats.h"
#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// `scales` has a scale and a zero for each block of 2^block_shift weights, row after row.
template <class V, int kInnerTiles>
class Int4Tiles {
 public:
  static constexpr int kBits = 4;
  static constexpr bool kScalesWholeRows = true;

  MYDEV_INLINE explicit Int4Tiles(const PackedWeights& weights) : weights_(weights) {}

  MYDEV_INLINE float Scale(int64_t /*row*/, int64_t /*k*/) const { return 1; }

  MYDEV_INLINE void Values(int64_t row, int64_t k, ChunkValues& values) const {
    constexpr uint64_t kWords = kInnerTiles / 2;
    const uint64_t chunk = static_cast<uint64_t>(k) / kChunk;
    const uint8_t* first = weights_.data + (row & ~7) * weights_.row_bytes +
                           4 * ((chunk / kWords * 32 + (row & 7) * 4) * kWords + chunk % kWords);
    const VectorOf<uint32_t, 4>::Type words = {ReadAs<uint32_t>(first), ReadAs<uint32_t>(first + 4 * kWords),
                                               ReadAs<uint32_t>(first + 8 * kWords),
                                               ReadAs<uint32_t>(first + 12 * kWords)};
    const auto wide = __builtin_convertvector(words, VectorOf<uint64_t, 4>::Type);
    auto nibbles = reinterpret_cast<U32x8>(wide | wide >> 16 << 32);
    const float* scale_and_zero = weights_.scales + 2 * ((row * weights_.depth + k) >> weights_.block_shift);
    MYDEV_UNROLL for (F32x8& run : values) {
      const I32x8 centred = reinterpret_cast<I32x8>(nibbles & 15) - 8;
      run = __builtin_convertvector(centred, F32x8) * scale_and_zero[0] + scale_and_zero[1];
      nibbles >>= 4;
    }
  }

 private:
  PackedWeights weights_;
};

}  // namespace mydev::host
