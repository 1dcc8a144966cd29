// Loops over a decoder of float_formats.h.
#pragma once

#include <cstdint>

#include "csrc/host/quant/float_formats.h"
#include "csrc/host/quant/gemv_loops.h"
#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class Format>
void DecodeFloats(const PackedWeights& weights, int64_t row, int64_t begin, int64_t count, float* out) {
  const Format format(weights);
  for (int64_t k = 0; k < count; k += kChunk) {
    ChunkValues values;
    format.Values(row, begin + k, values);
    const float scale = format.Scale(row, begin + k);
    MYDEV_UNROLL for (int64_t i = 0; i < kChunk / 8; ++i) WriteTo(out + k + 8 * i, values[i] * scale);
  }
}

template <class Format>
struct FloatGemv {
  template <int kRows>
  static void Run(const QuantGemv& gemv) {
    const PackedWeights weights = *gemv.weights;
    const Activations x = gemv.x;
    const Format format(weights);
    for (int64_t column = gemv.begin; column < gemv.end; ++column) {
      const uint8_t* ahead = weights.data + column * weights.row_bytes + kWeightPrefetchBytes;
      F32x8 sums[kRows] = {};
      for (int64_t k = 0; k < weights.depth; k += kChunk, ahead += kChunk * Format::kBits / 8) {
        PrefetchToL1(ahead);
        ChunkValues values;
        format.Values(column, k, values);
        const float scale = Format::kScalesWholeRows ? 1 : format.Scale(column, k);
        MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
          const float* from = x.words + r * x.stride + k;
          F32x8 sum = values[0] * ReadAs<F32x8>(from);
          MYDEV_UNROLL for (int64_t i = 1; i < kChunk / 8; ++i) sum += values[i] * ReadAs<F32x8>(from + 8 * i);
          sums[r] += sum * scale;
        }
      }
      const float scale = Format::kScalesWholeRows ? format.Scale(column, 0) : 1;
      const float bias = gemv.bias != nullptr ? gemv.bias[column] : 0;
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) gemv.out[r * weights.columns + column] =
          SumOf(sums[r]) * scale + bias;
    }
  }
};

}  // namespace mydev::host
