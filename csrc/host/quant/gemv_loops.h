// What the two kinds of GEMV share.
#pragma once

#include <cstdint>

#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// The processor's own prefetcher stops at the end of each page.
inline constexpr int64_t kWeightPrefetchBytes = 1024;

// `add` gets two columns, one from each half of the range, and adds their products with each row to the lanes of its
// sums. So they share the loads of x, and memory serves two streams.
template <int kRows, class Add>
MYDEV_INLINE void ForEachTwoColumns(const QuantGemv& shared, Add add) {
  const QuantGemv gemv = shared;
  const int64_t stride = gemv.weights->columns;
  const int64_t gap = (gemv.end - gemv.begin) / 2;
  for (int64_t column = gemv.begin; column + gap < gemv.end; ++column) {
    const int64_t columns[] = {column, column + gap};
    F32x8 sums[kRows][2];
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = F32x8{};
    add(columns, sums);
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
      const auto totals = SumsOf(sums[r][0], sums[r][1]);
      MYDEV_UNROLL for (int c = 0; c < 2; ++c) {
        gemv.out[r * stride + columns[c]] = gemv.bias != nullptr ? totals[c] + gemv.bias[columns[c]] : totals[c];
      }
    }
  }
}

// Covers the rows with passes of 4, 2 and 1. `Pass::Run<kRows>` has a GEMV of that many.
template <class Pass>
void GemvInPasses(const QuantGemv& gemv) {
  constexpr int64_t kCachedColumns = 16;
  const bool one_pass = gemv.rows <= 2 || gemv.rows == 4;
  QuantGemv piece = gemv;
  for (; piece.begin < gemv.end; piece.begin = piece.end) {
    piece.end = one_pass ? gemv.end : Min(piece.begin + kCachedColumns, gemv.end);
    for (int row = 0; row < gemv.rows; row += piece.rows) {
      const int left = gemv.rows - row;
      piece.rows = left >= 4 ? 4 : left >= 2 ? 2 : 1;
      piece.x = gemv.x.At(row);
      piece.out = gemv.out + row * gemv.weights->columns;
      if (piece.rows == 4) Pass::template Run<4>(piece);
      if (piece.rows == 2) Pass::template Run<2>(piece);
      if (piece.rows == 1) Pass::template Run<1>(piece);
    }
  }
}

}  // namespace mydev::host
