// The packing of panels, and the table of all loops of products.
#pragma once

#include <cstdint>

#include "csrc/host/gemm/gemv_loops.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/gemm/tile_loops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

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
    .multiply = MultiplyStrip<V, false>,
    .multiply_depthwise = MultiplyStrip<V, true>,
    .fold_epilogue = FoldEpilogue<V>,
    .apply_epilogue = ApplyEpilogue<V>,
    .pack = PackPanels<V, T>,
    .transpose = Transpose<V, T, float>,
    .transpose_sums = TransposeSums<V, T>,
    .gemv_dot = GemvDot<V, T>,
    .gemv_axpy = GemvAxpy<V, T>,
};

}  // namespace mydev::host
