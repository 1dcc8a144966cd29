// The register tile of the matrix product, and the copies that lay out its panels.
#pragma once

#include "csrc/host/kernels/simd.h"

namespace mydev::host::MYDEV_SIMD {

inline void Advance(Prefetcher& prefetcher, int lines) {
  for (; lines > 0 && prefetcher.rows > 0; --lines) {
    PrefetchToL2(prefetcher.row + prefetcher.line * kFloatsPerLine);
    if (++prefetcher.line == prefetcher.lines_per_row) {
      prefetcher.line = 0;
      prefetcher.row += prefetcher.row_stride;
      --prefetcher.rows;
    }
  }
}

template <int kRows, int kVectors>
[[gnu::always_inline]] inline void WriteTile(const Tile& tile, Vec (&sums)[kRows][kVectors]) {
  const int64_t stride = tile.c_stride;
  const int last_lanes = tile.columns - (kVectors - 1) * kLanes;
  const Mask last = FirstLanes(last_lanes);
  const float* addend = tile.accumulate ? tile.c : tile.column_bias;
  const int64_t addend_stride = tile.accumulate ? stride : 0;
  const float* row_bias = tile.accumulate ? nullptr : tile.row_bias;
  float* c = tile.c;
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vec sum = sums[r][v];
      if (addend != nullptr) {
        const float* from = addend + r * addend_stride + v * kLanes;
        sum += v + 1 < kVectors ? Load(from) : Load(from, last);
      }
      if (row_bias != nullptr) sum += Broadcast(row_bias[r]);
      StoreFirst(c + r * stride + v * kLanes, sum, v + 1 < kVectors ? kLanes : last_lanes);
    }
  }
}

template <int kRows, int kVectors>
void MultiplyFixedTile(const Tile& tile, Prefetcher& prefetcher) {
  Vec sums[kRows][kVectors];
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Vec{};
      PrefetchToL2(tile.c + r * tile.c_stride + v * kLanes);
    }
  }
  const int64_t stride = tile.a_stride;
  const float* panel = tile.panel;
  for (int64_t start = 0; start < tile.depth; start += kPrefetchStep) {
    Advance(prefetcher, tile.lines_per_step);
    MYDEV_UNROLL for (int r = 0; r < kTileRows; ++r) PrefetchToL2(tile.next_a + start + r * stride);

    const float* end = tile.a + Min(start + kPrefetchStep, tile.depth);
    for (const float* a = tile.a + start; a != end; ++a, panel += kPanelWidth) {
      Vec b[kVectors];
      MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
        b[v] = Load(panel + v * kLanes);
        if (v * kLanes % kFloatsPerLine == 0) PrefetchToL1(panel + 8 * kPanelWidth + v * kLanes);
      }
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec scale = Broadcast(a[r * stride]);
        MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = MultiplyAdd(scale, b[v], sums[r][v]);
      }
    }
  }
  WriteTile(tile, sums);
}

template <int kRows = kTileRows, int kVectors = kTileVectors>
void MultiplyTile(const Tile& tile, Prefetcher& prefetcher) {
  if constexpr (kRows > 1 && kVectors == kTileVectors) {
    if (tile.rows < kRows) return MultiplyTile<kRows - 1, kVectors>(tile, prefetcher);
  }
  if constexpr (kVectors > 1) {
    if (tile.columns <= (kVectors - 1) * kLanes) return MultiplyTile<kRows, kVectors - 1>(tile, prefetcher);
  }
  MultiplyFixedTile<kRows, kVectors>(tile, prefetcher);
}

inline void CopyToPanels(const float* source, int64_t stride, int64_t depth, int64_t columns, float* panels) {
  const int64_t whole = columns / kPanelWidth * kPanelWidth;
  for (int64_t k = 0; k < depth; ++k, source += stride, panels += kPanelWidth) {
    for (int64_t j = 0; j < whole; j += kPanelWidth) {
      MYDEV_UNROLL for (int v = 0; v < kPanelWidth; v += kLanes) Store(panels + j * depth + v, Load(source + j + v));
    }
    for (int64_t j = whole; j < columns; j += kLanes) {
      Store(panels + whole * depth + j - whole, Load(source + j, FirstLanes(columns - j)));
    }
  }
}

inline void Transpose(const float* source, int64_t stride, int64_t rows, int64_t columns, float* out,
                      int64_t out_stride, bool pad) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const float* from = source + i * stride + j;
      float* to = out + j * out_stride + i;
      Vec square[kLanes];
      if (i + kLanes <= rows && j + kLanes <= columns) {
        MYDEV_UNROLL for (int r = 0; r < kLanes; ++r) square[r] = Load(from + r * stride);
        TransposeSquare(square);
        MYDEV_UNROLL for (int r = 0; r < kLanes; ++r) Store(to + r * out_stride, square[r]);
        continue;
      }
      const Mask mask = FirstLanes(columns - j);
      MYDEV_UNROLL for (int r = 0; r < kLanes; ++r) square[r] = i + r < rows ? Load(from + r * stride, mask) : Vec{};
      TransposeSquare(square);
      MYDEV_UNROLL for (int r = 0; r < kLanes; ++r) {
        if (j + r < columns) StoreFirst(to + r * out_stride, square[r], pad ? kLanes : rows - i);
      }
    }
  }
}

}  // namespace mydev::host::MYDEV_SIMD
