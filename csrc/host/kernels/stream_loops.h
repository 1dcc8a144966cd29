// Products of a few rows, whose time is that of reading the weights.
//
// One sequential read leaves a core waiting on memory. These loops read several distant ranges side by side, which
// keeps more of the hardware prefetcher's requests in flight.
#pragma once

#include "csrc/host/kernels/simd.h"

namespace mydev::host::MYDEV_SIMD {

inline constexpr int64_t kStreamAhead = 128;

constexpr int StreamsFor(int rows) {
  return rows == 1 ? 12 : rows * 9 + 2 <= kRegisters ? 8 : rows * 5 + 2 <= kRegisters ? 4 : 2;
}

// Columns first, first + spacing, and so on.
template <int kRows, int kStreams>
void DotColumns(const StreamedProduct& product, int64_t first, int64_t spacing) {
  Vec sums[kRows][kStreams] = {};
  const float* weights = product.weights + first * product.weight_stride;
  const int64_t gap = spacing * product.weight_stride;
  ForEachChunk(product.depth, [&](auto chunk) {
    Vec x[kRows];
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) x[r] = chunk.Read(product.x + r * product.x_stride);
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      const Vec weight = chunk.Read(weights + s * gap);
      PrefetchToL1(weights + s * gap + chunk.start + kStreamAhead);
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) sums[r][s] = MultiplyAdd(x[r], weight, sums[r][s]);
    }
  });
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      product.out[r * product.out_stride + first + s * spacing] = Sum(sums[r][s]);
    }
  }
}

template <int kRows = kMaxStreamedRows>
void DotRows(const StreamedProduct& product) {
  if constexpr (kRows > 1) {
    if (product.rows < kRows) return DotRows<kRows - 1>(product);
  }
  constexpr int kStreams = StreamsFor(kRows);
  const int64_t spacing = product.columns / kStreams;
  for (int64_t j = 0; j < spacing; ++j) DotColumns<kRows, kStreams>(product, j, spacing);
  for (int64_t j = spacing * kStreams; j < product.columns; ++j) DotColumns<kRows, 1>(product, j, 0);
}

// Adds weight rows first, first + spacing, and so on, each scaled by its element of x.
template <int kRows, int kStreams>
void AddScaledRows(const StreamedProduct& product, int64_t first, int64_t spacing) {
  Vec scales[kRows][kStreams];
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      scales[r][s] = Broadcast(product.x[r * product.x_stride + first + s * spacing]);
    }
  }
  const float* weights = product.weights + first * product.weight_stride;
  const int64_t gap = spacing * product.weight_stride;
  const int64_t out_stride = product.out_stride;
  float* out = product.out;
  ForEachChunk(product.columns, [&](auto chunk) {
    Vec sums[kRows];
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = first == 0 ? Vec{} : chunk.Read(out + r * out_stride);
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      const Vec weight = chunk.Read(weights + s * gap);
      PrefetchToL1(weights + s * gap + chunk.start + kStreamAhead);
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = MultiplyAdd(scales[r][s], weight, sums[r]);
    }
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) chunk.Write(out + r * out_stride, sums[r]);
  });
}

template <int kRows = kMaxStreamedRows>
void SumScaledRows(const StreamedProduct& product) {
  if constexpr (kRows > 1) {
    if (product.rows < kRows) return SumScaledRows<kRows - 1>(product);
  }
  constexpr int kStreams = StreamsFor(kRows);
  const int64_t spacing = product.depth / kStreams;
  for (int64_t k = 0; k < spacing; ++k) AddScaledRows<kRows, kStreams>(product, k, spacing);
  for (int64_t k = spacing * kStreams; k < product.depth; ++k) AddScaledRows<kRows, 1>(product, k, 0);
}

}  // namespace mydev::host::MYDEV_SIMD
