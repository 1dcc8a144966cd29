// Decoders of the formats whose libraries keep activations at their own precision.
//
// Values() gives the chunk of a row that starts at weight `k`, and Scale() what to multiply that by.
#pragma once

#include <cstdint>

#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

using ChunkValues = F32x8[kChunk / 8];

// Signed bytes with a scale for each row, as _weight_int8pack_mm takes them.
template <class V>
class Int8Rows {
 public:
  static constexpr int kBits = 8;
  static constexpr bool kScalesWholeRows = true;

  MYDEV_INLINE explicit Int8Rows(const PackedWeights& weights) : weights_(weights) {}

  MYDEV_INLINE float Scale(int64_t row, int64_t /*k*/) const { return weights_.scales[row]; }

  MYDEV_INLINE void Values(int64_t row, int64_t k, ChunkValues& values) const {
    const uint8_t* bytes = weights_.data + row * weights_.row_bytes + k;
    uint8_t padded[kChunk];
    if (k + kChunk > weights_.depth) [[unlikely]] {
      for (int i = 0; i < kChunk; ++i) padded[i] = k + i < weights_.depth ? bytes[i] : 0;
      bytes = padded;
    }
    MYDEV_UNROLL for (int64_t i = 0; i < kChunk / 8; ++i) values[i] = V::FromInt8(bytes + 8 * i);
  }

 private:
  PackedWeights weights_;
};

// bitsandbytes' NF4 and FP4: nibbles that index a codebook. Rows and blocks are whole chunks.
template <class V>
class CodebookRows {
 public:
  static constexpr int kBits = 4;
  static constexpr bool kScalesWholeRows = false;

  MYDEV_INLINE explicit CodebookRows(const PackedWeights& weights) : codebook_(weights.code), weights_(weights) {}

  MYDEV_INLINE float Scale(int64_t row, int64_t k) const {
    const int64_t block = (row * weights_.depth + k) >> weights_.block_shift;
    if (weights_.scale_indices == nullptr) return weights_.scales[block];
    return weights_.scale_code[weights_.scale_indices[block]] * weights_.scales[block >> 8] + weights_.scale_offset;
  }

  MYDEV_INLINE void Values(int64_t row, int64_t k, ChunkValues& values) const {
    codebook_.LookUp(weights_.data + row * weights_.row_bytes + (k >> 1), values);
  }

 private:
  typename V::Codebook codebook_;
  PackedWeights weights_;
};

}  // namespace mydev::host
