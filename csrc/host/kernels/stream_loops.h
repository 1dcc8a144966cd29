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

// The weights that a tile of dot products prefetches: from `start`, `bytes` further for each vector that it reads.
struct Lookahead {
  const float* start;
  int64_t bytes;
};

// kRows rows from `row`, by columns first, first + spacing, and so on.
template <int kRows, int kStreams>
void DotTile(const StreamedProduct& product, int row, int64_t first, int64_t spacing, Lookahead lookahead) {
  Vec sums[kRows][kStreams];
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) { MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) sums[r][s] = Vec{}; }
  const int64_t x_stride = product.x_stride;
  const float* x = product.x + row * x_stride;
  const float* weights = product.weights + first * product.weight_stride;
  const int64_t gap = spacing * product.weight_stride;
  const char* ahead = reinterpret_cast<const char*>(lookahead.start);
  ForEachChunk(product.depth, [&](auto chunk) __attribute__((always_inline)) {
    // The shorter side stays in registers while the longer one passes.
    constexpr bool kHoldsRows = kRows <= kStreams;
    const auto read = [&](bool of_x, int i) { return chunk.Read(of_x ? x + i * x_stride : weights + i * gap); };
    constexpr int kHeld = kHoldsRows ? kRows : kStreams;
    Vec held[kHeld];
    MYDEV_UNROLL for (int h = 0; h < kHeld; ++h) held[h] = read(kHoldsRows, h);
    MYDEV_UNROLL for (int p = 0; p < kRows + kStreams - kHeld; ++p) {
      Vec passing = read(!kHoldsRows, p);
      // Or the compiler would load it again for each use.
      if constexpr (kHeld > 1) asm("" : "+v"(passing));
      MYDEV_UNROLL for (int h = 0; h < kHeld; ++h) {
        Vec& sum = kHoldsRows ? sums[h][p] : sums[p][h];
        sum = MultiplyAdd(held[h], passing, sum);
      }
    }
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) PrefetchToL1(reinterpret_cast<const float*>(ahead) + s * gap);
    ahead += lookahead.bytes;
  });
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      float& out = product.out[(row + r) * product.out_stride + first + s * spacing];
      out = Sum(sums[r][s]) + (product.accumulate ? out : 0);
    }
  }
}

// As DotTile, for up to kRows rows.
template <int kRows, int kStreams>
void DotSomeRows(const StreamedProduct& product, int row, int64_t first, int64_t spacing, Lookahead lookahead) {
  if constexpr (kRows > 1) {
    if (product.rows - row < kRows) return DotSomeRows<kRows - 1, kStreams>(product, row, first, spacing, lookahead);
  }
  DotTile<kRows, kStreams>(product, row, first, spacing, lookahead);
}

template <int kRows, int kStreams>
void DotColumns(const StreamedProduct& product) {
  const int passes = (product.rows + kRows - 1) / kRows;
  const int64_t bytes = int64_t{sizeof(Vec)} / passes;
  const int64_t share = product.depth / passes;
  const int64_t spacing = product.columns / kStreams;
  for (int64_t j = 0; j < spacing; ++j) {
    // Only the first pass over a column waits for memory, so each fetches its share of the next column.
    const float* next =
        product.weights + j * product.weight_stride + (passes == 1 ? kStreamAhead : product.weight_stride);
    for (int pass = 0; pass < passes; ++pass) {
      DotSomeRows<kRows, kStreams>(product, pass * kRows, j, spacing, {next + pass * share, bytes});
    }
  }
  for (int64_t j = spacing * kStreams; j < product.columns; ++j) {
    for (int row = 0; row < product.rows; row += kRows) DotSomeRows<kRows, 1>(product, row, j, 0, {product.weights, 0});
  }
}

inline void DotRows(const StreamedProduct& product) {
  if (product.rows == 1) return DotColumns<1, StreamsFor(1)>(product);
  if (product.rows == 2) return DotColumns<2, StreamsFor(2)>(product);
  // Three quarters of the registers hold sums.
  DotColumns<kStreamedRows, kRegisters * 3 / 4 / kStreamedRows>(product);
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

template <int kRows = kStreamedRows>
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
