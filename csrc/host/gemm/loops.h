// The GEMM micro-kernel, and the packing of its panels.
#pragma once

#include <cstdint>
#include <type_traits>

#include "csrc/host/gemm/gemv_loops.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/instruction_set.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class V>
inline constexpr int kPanelWidth = V::kTileVectors * V::kLanes;

MYDEV_INLINE void Advance(Prefetcher& prefetcher, int lines) {
  for (; lines > 0 && prefetcher.rows > 0; --lines) {
    const char* row = static_cast<const char*>(prefetcher.row);
    PrefetchToL2(row + prefetcher.line * kCacheLine);
    if (++prefetcher.line == prefetcher.lines_per_row) {
      prefetcher.line = 0;
      prefetcher.row = row + prefetcher.row_bytes;
      --prefetcher.rows;
    }
  }
}

template <class V, int kRows, int kVectors>
MYDEV_INLINE void WriteTile(const Tile& tile, Vec<V> (&sums)[kRows][kVectors]) {
  const int64_t stride = tile.c_stride;
  const int last_lanes = tile.columns - (kVectors - 1) * V::kLanes;
  const Lanes<V> last(0, last_lanes);
  const float* addend = tile.accumulate ? tile.c : tile.column_bias;
  const int64_t addend_stride = tile.accumulate ? stride : 0;
  const float* row_bias = tile.accumulate ? nullptr : tile.row_bias;
  float* c = tile.c;
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vec<V> sum = sums[r][v];
      if (addend != nullptr) {
        const float* from = addend + r * addend_stride + v * V::kLanes;
        sum += v + 1 < kVectors ? Load<V>(from) : Load<V>(from, last);
      }
      if (row_bias != nullptr) sum += V::Broadcast(row_bias[r]);
      StoreFirst<V>(c + r * stride + v * V::kLanes, sum, v + 1 < kVectors ? V::kLanes : last_lanes);
    }
  }
}

template <class V, class T, int kRows, int kVectors>
void FixedMicroKernel(const Tile& tile, Prefetcher& prefetcher) {
  Vec<V> sums[kRows][kVectors];
  MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
    MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Vec<V>{};
      PrefetchToL2(tile.c + r * tile.c_stride + v * V::kLanes);
    }
  }
  const int64_t stride = tile.a_stride;
  const float* panel = tile.panel;
  const int64_t next_stride = std::is_same_v<T, float> ? stride : tile.next_a_stride;  // Saves a register.
  const auto* next_a = static_cast<const T*>(tile.next_a);
  for (int64_t start = 0; start < tile.depth; start += kPrefetchStep) {
    Advance(prefetcher, tile.lines_per_step);
    MYDEV_UNROLL for (int r = 0; r < kTileRows; ++r) PrefetchToL2(next_a + start + r * next_stride);

    const float* end = tile.a + Min(start + kPrefetchStep, tile.depth);
    for (const float* a = tile.a + start; a != end; ++a, panel += kPanelWidth<V>) {
      Vec<V> b[kVectors];
      MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
        b[v] = Load<V>(panel + v * V::kLanes);
        if (v * V::kLanes % kFloatsPerLine == 0) PrefetchToL1(panel + 8 * kPanelWidth<V> + v * V::kLanes);
      }
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec<V> scale = V::Broadcast(a[r * stride]);
        MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = V::MultiplyAdd(scale, b[v], sums[r][v]);
      }
    }
  }
  WriteTile<V, kRows, kVectors>(tile, sums);
}

template <class V, class T, int kRows = kTileRows, int kVectors = V::kTileVectors>
void MicroKernel(const Tile& tile, Prefetcher& prefetcher) {
  if constexpr (kRows > 1 && kVectors == V::kTileVectors) {
    if (tile.rows < kRows) return MicroKernel<V, T, kRows - 1, kVectors>(tile, prefetcher);
  }
  if constexpr (kVectors > 1) {
    if (tile.columns <= (kVectors - 1) * V::kLanes) return MicroKernel<V, T, kRows, kVectors - 1>(tile, prefetcher);
  }
  FixedMicroKernel<V, T, kRows, kVectors>(tile, prefetcher);
}

template <class V, class T>
void PackPanels(const void* data, int64_t stride, int64_t depth, int64_t columns, float* panels) {
  const auto* source = static_cast<const T*>(data);
  const int64_t whole = columns / kPanelWidth<V> * kPanelWidth<V>;
  for (int64_t k = 0; k < depth; ++k, source += stride, panels += kPanelWidth<V>) {
    for (int64_t j = 0; j < whole; j += kPanelWidth<V>) {
      MYDEV_UNROLL for (int v = 0; v < kPanelWidth<V>; v += V::kLanes)
          Store<V>(panels + j * depth + v, Load<V>(source + j + v));
    }
    for (int64_t j = whole; j < columns; j += V::kLanes) {
      Store<V>(panels + whole * depth + j - whole, Load<V>(source + j, Lanes<V>(0, columns - j)));
    }
  }
}

template <class V, class T, class Out>
void Transpose(const void* source, int64_t stride, int64_t rows, int64_t columns, Out* out, int64_t out_stride,
               bool pad) {
  for (int64_t i = 0; i < rows; i += V::kLanes) {
    for (int64_t j = 0; j < columns; j += V::kLanes) {
      const T* from = static_cast<const T*>(source) + i * stride + j;
      Out* to = out + j * out_stride + i;
      Vec<V> square[V::kLanes];
      if (i + V::kLanes <= rows && j + V::kLanes <= columns) {
        MYDEV_UNROLL for (int r = 0; r < V::kLanes; ++r) square[r] = Load<V>(from + r * stride);
        V::TransposeSquare(square);
        MYDEV_UNROLL for (int r = 0; r < V::kLanes; ++r) Store<V>(to + r * out_stride, square[r]);
        continue;
      }
      const Lanes<V> mask(0, columns - j);
      MYDEV_UNROLL for (int r = 0; r < V::kLanes; ++r) square[r] =
          i + r < rows ? Load<V>(from + r * stride, mask) : Vec<V>{};
      V::TransposeSquare(square);
      MYDEV_UNROLL for (int r = 0; r < V::kLanes; ++r) {
        if (j + r < columns) StoreFirst<V>(to + r * out_stride, square[r], pad ? V::kLanes : rows - i);
      }
    }
  }
}

template <class V, class T>
void TransposeSums(const float* sums, int64_t stride, int64_t rows, int64_t columns, void* out, int64_t out_stride) {
  Transpose<V, float>(sums, stride, rows, columns, static_cast<T*>(out), out_stride, /*pad=*/false);
}

template <class V, class T>
inline constexpr GemmKernels kGemmKernels = {
    .micro_kernel = MicroKernel<V, T>,
    .pack = PackPanels<V, T>,
    .transpose = Transpose<V, T, float>,
    .transpose_sums = TransposeSums<V, T>,
    .gemv_dot = GemvDot<V, T>,
    .gemv_axpy = GemvAxpy<V, T>,
};

}  // namespace mydev::host
