// Loops over a decoder of float_formats.h.
#pragma once

#include <cstdint>

#include "csrc/host/quant/float_formats.h"
#include "csrc/host/quant/gemv_loops.h"
#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// Calls `body` with the start of each chunk and the number of its weights, which is a constant for all but the last.
template <class Format, class Body>
MYDEV_INLINE void ForEachChunkOf(int64_t begin, int64_t end, Body body) {
  for (; begin + (Format::kHasWholeChunks ? 1 : kChunk) <= end; begin += kChunk) body(begin, kChunk);
  if (!Format::kHasWholeChunks && begin < end) body(begin, static_cast<int>(end - begin));
}

template <class Format>
void DecodeFloats(const PackedWeights& weights, int64_t number, int64_t begin, int64_t count, float* out) {
  const Format format(weights);
  const typename Format::Row row = format.RowAt(number);
  ForEachChunkOf<Format>(begin, begin + count, [&](int64_t k, int size) __attribute__((always_inline)) {
    ChunkValues values;
    format.Values(row, k, size, values);
    const F32x8 scale = format.Scale(row, k);
    MYDEV_UNROLL for (int64_t i = 0; i < kChunk / 8; ++i) WriteTo(out + (k - begin) + 8 * i, values[i] * scale);
  });
}

template <class Format>
struct FloatGemv {
  template <int kRows>
  static void Run(const QuantGemv& gemv) {
    const PackedWeights weights = *gemv.weights;
    const Activations x = gemv.x;
    const Format format(weights);
    ForEachTwoColumns<kRows>(
        gemv, [&](const int64_t (&columns)[2], F32x8(&sums)[kRows][2]) __attribute__((always_inline)) {
          const typename Format::Row rows[] = {format.RowAt(columns[0]), format.RowAt(columns[1])};
          ForEachChunkOf<Format>(0, weights.depth, [&](int64_t k, int count) __attribute__((always_inline)) {
            MYDEV_UNROLL for (int c = 0; c < 2; ++c) {
              PrefetchToL1(rows[c].bytes + (k * Format::kBits >> 3) + kWeightPrefetchBytes);
              const F32x8 scale = Format::kScalesWholeRows ? F32x8{} + 1 : format.Scale(rows[c], k);
              ChunkValues values;
              format.Values(rows[c], k, count, values);
              MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
                const float* from = x.words + r * x.stride + k;
                F32x8 sum = values[0] * ReadAs<F32x8>(from);
                MYDEV_UNROLL for (int64_t i = 1; i < kChunk / 8; ++i) sum += values[i] * ReadAs<F32x8>(from + 8 * i);
                sums[r][c] += sum * scale;
              }
            }
          });
          if constexpr (Format::kScalesWholeRows) {
            MYDEV_UNROLL for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] *= format.Scale(rows[i % 2], 0);
          }
        });
  }
};

}  // namespace mydev::host
