#pragma once

#include <cstdint>

#include "csrc/host/epilogue.h"
#include "csrc/host/instruction_set.h"

namespace mydev::host {

inline constexpr int kTileRows = 6;
inline constexpr int kMaxPanelWidth = 64;
// How many rows a GEMV keeps in registers at once.
inline constexpr int kGemvRows = 4;

// Walks rows of cache lines that are needed soon, so that fetching them overlaps with arithmetic.
struct Prefetcher {
  const void* row = nullptr;
  int64_t row_bytes = 0;  // From one row to the next.
  int64_t rows = 0;
  int64_t lines_per_row = 0;
  int64_t line = 0;
};

// A row of tiles: c[rows, columns] = finish(a[rows, taps * depth] * panels + c + row_bias), in float32.
struct Strip {
  // Each tap has kTileRows pointers, to which `a_offset` is added. A matrix is a single tap.
  const float* const* a;
  int64_t a_offset;
  int64_t taps;
  int64_t depth;
  // Only prefetched: the next strip's rows, the bytes between them, and the bytes in kPrefetchStep of their depth.
  const void* next_a;
  int64_t next_a_stride;
  int64_t next_a_step;
  const float* panels;
  int64_t panel_depth;
  float* c;
  int64_t c_stride;
  int rows;
  int64_t columns;
  bool accumulate;  // Whether c is added.
  const float* row_bias;
  Finish finish;       // A scale needs a shift.
  int lines_per_step;  // How many lines to prefetch for each kPrefetchStep of depth.
};
inline constexpr int kPrefetchStep = kFloatsPerLine;

// A depthwise strip within one row of an image. Its `taps` are the window's rows, each of which has kMaxSlideSpan
// pointers to consecutive pixels of the input.
using SlideKernel = void (*)(const Strip& strip);
inline constexpr int kMinSlideRows = 7;
inline constexpr int kMaxSlideRows = 8;
inline constexpr int kMaxSlideSpan = (kMaxSlideRows - 1) * 2 + 7;

// out[rows, columns] = x[rows, depth] * weights, on one thread.
struct SerialGemm {
  const float* x;
  int64_t x_stride;
  int rows;
  TypedPointer weights;
  int64_t weight_stride;
  int64_t depth;
  int64_t columns;
  float* out;
  int64_t out_stride;
  bool accumulate = false;  // Adds to `out`. Not for gemv_axpy.
};

struct GemmKernels {
  void (*multiply)(const Strip& strip, Prefetcher& prefetcher);
  // The depth is one, and each column has its own element of a.
  void (*multiply_depthwise)(const Strip& strip, Prefetcher& prefetcher);
  // For windows of this width and horizontal stride. Null if there is none.
  SlideKernel (*find_slide_kernel)(int64_t taps, int64_t stride);
  // The scales and shifts of `count` channels.
  void (*fold_epilogue)(const Epilogue& epilogue, int64_t first, int64_t count, float* scale, float* shift);
  // To `count` columns of sums that have been written without it.
  void (*apply_epilogue)(const Epilogue& epilogue, float* c, int64_t stride, int64_t rows, int64_t first,
                         int64_t count);
  // Cuts source[depth, columns] into consecutive panels.
  void (*pack)(const void* source, int64_t stride, int64_t depth, int64_t columns, float* panels);
  // out[j, i] = source[i, j]. With `pad`, rows of `out` are filled with zeros up to a whole vector.
  void (*transpose)(const void* source, int64_t stride, int64_t rows, int64_t columns, float* out, int64_t out_stride,
                    bool pad);
  // The same from float32 to the element type, with no padding.
  void (*transpose_sums)(const float* sums, int64_t stride, int64_t rows, int64_t columns, void* out,
                         int64_t out_stride);
  // For weights[columns, depth], read where they lie.
  void (*gemv_dot)(const SerialGemm& gemm);
  // For weights[depth, columns], likewise, and at most kGemvRows rows.
  void (*gemv_axpy)(const SerialGemm& gemm);
};

}  // namespace mydev::host
