// Decoders of the formats whose libraries keep activations at their own precision.
//
// RowAt() finds a row. Values() gives the chunk of it that starts at weight `k` and has `count` weights, and Scale()
// what to multiply that by.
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
  static constexpr bool kHasWholeChunks = false;
  static constexpr bool kScalesWholeRows = true;

  struct Row {
    const uint8_t* bytes;
    float scale;
  };

  MYDEV_INLINE explicit Int8Rows(const PackedWeights& weights) : weights_(weights) {}

  MYDEV_INLINE Row RowAt(int64_t row) const { return {weights_.data + row * weights_.row_bytes, weights_.scales[row]}; }
  MYDEV_INLINE F32x8 Scale(Row row, int64_t /*k*/) const { return row.scale - F32x8{}; }

  MYDEV_INLINE void Values(Row row, int64_t k, int count, ChunkValues& values) const {
    const uint8_t* bytes = row.bytes + k;
    uint8_t padded[kChunk];
    if (count < kChunk) {
      for (int i = 0; i < kChunk; ++i) padded[i] = i < count ? bytes[i] : 0;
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
  static constexpr bool kHasWholeChunks = true;
  static constexpr bool kScalesWholeRows = false;

  struct Row {
    const uint8_t* bytes;
    int64_t first_weight;
  };

  MYDEV_INLINE explicit CodebookRows(const PackedWeights& weights) : codebook_(weights.code), weights_(weights) {}

  MYDEV_INLINE Row RowAt(int64_t row) const { return {weights_.data + row * weights_.row_bytes, row * weights_.depth}; }

  MYDEV_INLINE F32x8 Scale(Row row, int64_t k) const {
    const auto broadcast = [](float value) __attribute__((always_inline)) { return V::Settled(value - F32x8{}); };
    const int64_t block = (row.first_weight + k) >> weights_.block_shift;
    if (weights_.scale_indices == nullptr) return broadcast(weights_.scales[block]);
    return broadcast(weights_.scale_code[weights_.scale_indices[block]]) * broadcast(weights_.scales[block >> 8]) +
           *weights_.scale_offset;
  }

  MYDEV_INLINE void Values(Row row, int64_t k, int /*count*/, ChunkValues& values) const {
    codebook_.LookUp(row.bytes + (k >> 1), values);
  }

 private:
  typename V::Codebook codebook_;
  PackedWeights weights_;
};

}  // namespace mydev::host
