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
[[gnu::noinline]] void TransposeSquares(const T* source, int64_t stride, int64_t columns, Out* out,
                                        int64_t out_stride) {
  for (const T* end = source + columns; source != end; source += V::kLanes) {
    Vec<V> square[V::kLanes];
    if constexpr (requires { V::LoadTransposed(source, stride, square); }) {
      V::LoadTransposed(source, stride, square);
    } else {
      const T* row = source;
      MYDEV_UNROLL for (int r = 0; r < V::kLanes; ++r, StepRow(row, stride)) square[r] = Load<V>(row);
      V::TransposeSquare(square);
    }
    MYDEV_UNROLL for (int r = 0; r < V::kLanes; ++r, StepRow(out, out_stride)) Store<V>(out, square[r]);
  }
}

template <class V, class T, class Out>
void Transpose(const void* source, int64_t stride, int64_t rows, int64_t columns, Out* out, int64_t out_stride,
               bool pad) {
  for (int64_t i = 0; i < rows; i += V::kLanes) {
    const T* const band = static_cast<const T*>(source) + i * stride;
    if (i + V::kLanes <= rows && columns >= V::kLanes) {
      TransposeSquares<V>(band, stride, columns / V::kLanes * V::kLanes, out + i, out_stride);
      // The last square overlaps the one before.
      const int64_t last = columns - V::kLanes;
      if (last % V::kLanes != 0)
        TransposeSquares<V>(band + last, stride, V::kLanes, out + last * out_stride + i, out_stride);
      continue;
    }
    for (int64_t j = 0; j < columns; j += V::kLanes) {
      const T* from = band + j;
      Out* to = out + j * out_stride + i;
      Vec<V> square[V::kLanes];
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
    .find_slide_kernel = FindSlideKernel<V>,
    .fold_epilogue = FoldEpilogue<V>,
    .apply_epilogue = ApplyEpilogue<V>,
    .pack = PackPanels<V, T>,
    .transpose = Transpose<V, T, float>,
    .transpose_sums = TransposeSums<V, T>,
    .gemv_dot = GemvDot<V, T>,
    .gemv_axpy = GemvAxpy<V, T>,
};

}  // namespace mydev::host
