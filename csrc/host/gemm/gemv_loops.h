// GEMV, and products of a few rows, whose time is that of reading the weights.
//
// One sequential read leaves a core waiting on memory. These loops read several distant ranges side by side, which
// keeps more of the hardware prefetcher's requests in flight.
#pragma once

#include <cstdint>

#include "csrc/host/gemm/kernels.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class T>
inline constexpr int64_t kStreamAhead = 512 / sizeof(T);

template <class V>
constexpr int StreamsFor(int rows) {
  return rows == 1 ? 12 : rows * 9 + 2 <= V::kRegisters ? 8 : rows * 5 + 2 <= V::kRegisters ? 4 : 2;
}

// The weights that a tile of dot products prefetches: from `start`, `bytes` further for each vector that it reads.
struct Lookahead {
  const void* start;
  int64_t bytes;
};

// kRows rows from `row`, by columns first, first + spacing, and so on.
template <class V, class T, int kRows, int kStreams>
void DotTile(const SerialGemm& gemm, int row, int64_t first, int64_t spacing, Lookahead lookahead) {
  Vec<V> sums[kRows][kStreams];
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) sums[r][s] = Vec<V>{};
  }
  const int64_t x_stride = gemm.x_stride;
  const float* x = gemm.x + row * x_stride;
  const T* weights = static_cast<const T*>(gemm.weights.data) + first * gemm.weight_stride;
  const int64_t gap = spacing * gemm.weight_stride;
  const char* ahead = static_cast<const char*>(lookahead.start);
  ForEachChunk<V>(gemm.depth, [&](auto chunk) __attribute__((always_inline)) {
    // Hidden from the compiler, so that loads and prefetches share the streams' offsets and no pointer is spilled.
    asm("" : "+r"(weights));
    const auto read = [&](bool of_x, int i) {
      return of_x ? chunk.Read(x + i * x_stride) : decltype(chunk){0, chunk.size}.Read(weights + i * gap);
    };
    // The shorter side stays in registers while the longer one passes.
    constexpr bool kHoldsRows = kRows <= kStreams;
    constexpr int kHeld = kHoldsRows ? kRows : kStreams;
    Vec<V> held[kHeld];
    MYDEV_UNROLL for (int h = 0; h < kHeld; ++h) held[h] = read(kHoldsRows, h);
    MYDEV_UNROLL for (int p = 0; p < kRows + kStreams - kHeld; ++p) {
      Vec<V> passing = read(!kHoldsRows, p);
      // Or the compiler would load it again for each use.
      if constexpr (kHeld > 1) V::KeepInRegister(passing);
      MYDEV_UNROLL for (int h = 0; h < kHeld; ++h) {
        Vec<V>& sum = kHoldsRows ? sums[h][p] : sums[p][h];
        sum = V::MultiplyAdd(held[h], passing, sum);
      }
    }
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) PrefetchToL1(reinterpret_cast<const T*>(ahead) + s * gap);
    ahead += lookahead.bytes;
    weights += chunk.size;
  });
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      float& out = gemm.out[(row + r) * gemm.out_stride + first + s * spacing];
      out = V::Sum(sums[r][s]) + (gemm.accumulate ? out : 0);
    }
  }
}

// As DotTile, for up to kRows rows.
template <class V, class T, int kRows, int kStreams>
void DotSomeRows(const SerialGemm& gemm, int row, int64_t first, int64_t spacing, Lookahead lookahead) {
  if constexpr (kRows > 1) {
    if (gemm.rows - row < kRows) return DotSomeRows<V, T, kRows - 1, kStreams>(gemm, row, first, spacing, lookahead);
  }
  DotTile<V, T, kRows, kStreams>(gemm, row, first, spacing, lookahead);
}

template <class V, class T, int kRows, int kStreams>
void DotColumns(const SerialGemm& gemm) {
  const int passes = (gemm.rows + kRows - 1) / kRows;
  const int64_t bytes = int64_t{sizeof(T)} * V::kLanes / passes;
  const auto* weights = static_cast<const T*>(gemm.weights.data);
  const int64_t share = gemm.depth / passes;
  const int64_t spacing = gemm.columns / kStreams;
  for (int64_t j = 0; j < spacing; ++j) {
    // Only the first pass over a column waits for memory, so each fetches its share of the next column.
    const T* next = weights + j * gemm.weight_stride + (passes == 1 ? kStreamAhead<T> : gemm.weight_stride);
    for (int pass = 0; pass < passes; ++pass) {
      DotSomeRows<V, T, kRows, kStreams>(gemm, pass * kRows, j, spacing, {next + pass * share, bytes});
    }
  }
  for (int64_t j = spacing * kStreams; j < gemm.columns; ++j) {
    for (int row = 0; row < gemm.rows; row += kRows) DotSomeRows<V, T, kRows, 1>(gemm, row, j, 0, {weights, 0});
  }
}

template <class V, class T>
void GemvDot(const SerialGemm& gemm) {
  // Halves take twice the instructions for each byte, and have none to spare for the addresses of more streams.
  if (gemm.rows == 1) return DotColumns<V, T, 1, StreamsFor<V>(1) * sizeof(T) / sizeof(float)>(gemm);
  if (gemm.rows == 2) return DotColumns<V, T, 2, StreamsFor<V>(2)>(gemm);
  // Three quarters of the registers hold sums.
  DotColumns<V, T, kGemvRows, V::kRegisters * 3 / 4 / kGemvRows>(gemm);
}

// Adds weight rows first, first + spacing, and so on, each scaled by its element of x.
template <class V, class T, int kRows, int kStreams>
void AddScaledRows(const SerialGemm& gemm, int64_t first, int64_t spacing) {
  Vec<V> scales[kRows][kStreams];
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      scales[r][s] = V::Broadcast(gemm.x[r * gemm.x_stride + first + s * spacing]);
    }
  }
  const T* weights = static_cast<const T*>(gemm.weights.data) + first * gemm.weight_stride;
  const int64_t gap = spacing * gemm.weight_stride;
  const int64_t out_stride = gemm.out_stride;
  float* out = gemm.out;
  ForEachChunk<V>(gemm.columns, [&](auto chunk) {
    Vec<V> sums[kRows];
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = first == 0 ? Vec<V>{} : chunk.Read(out + r * out_stride);
    MYDEV_UNROLL for (int s = 0; s < kStreams; ++s) {
      const Vec<V> weight = chunk.Read(weights + s * gap);
      PrefetchToL1(weights + s * gap + chunk.start + kStreamAhead<T>);
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = V::MultiplyAdd(scales[r][s], weight, sums[r]);
    }
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) chunk.Write(out + r * out_stride, sums[r]);
  });
}

template <class V, class T, int kRows = kGemvRows>
void GemvAxpy(const SerialGemm& gemm) {
  if constexpr (kRows > 1) {
    if (gemm.rows < kRows) return GemvAxpy<V, T, kRows - 1>(gemm);
  }
  constexpr int kStreams = StreamsFor<V>(kRows);
  const int64_t spacing = gemm.depth / kStreams;
  for (int64_t k = 0; k < spacing; ++k) AddScaledRows<V, T, kRows, kStreams>(gemm, k, spacing);
  for (int64_t k = spacing * kStreams; k < gemm.depth; ++k) AddScaledRows<V, T, kRows, 1>(gemm, k, 0);
}

}  // namespace mydev::host
