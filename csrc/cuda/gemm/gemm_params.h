// Parameters of the GEMM kernels: out[row, column] = sum over depth of a[row, depth] * b[column, depth].
// An operand's rows or columns are its "lines". Strides count elements.
#pragma once

#include "csrc/cuda/kernels/error_params.h"
#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

// A tile is 64 or 128 lines of each operand, by this much of their depth.
constexpr int kTileDepthBytes = 64;
constexpr int kGemmThreads = 128;
// The epilogue stages half of a tile's rows at a time, this far apart, and a thread writes a run of columns.
constexpr int kStagingPadding = 8;
constexpr int kOutputRun = 4;
// What one block of a GEMV takes of the thin operand, and of the wide one if depth is its contiguous dimension.
constexpr int kGemvRows = 4;
constexpr int kGemvColumns = 8;
// Otherwise, this many lanes lie across its columns with a vector each.
constexpr int kGemvColumnLanes = 8;
constexpr int kGemvMaxWarps = 8;

struct MatrixOperand {
  const void* data;
  int64_t batch_stride;
  int64_t line_stride;
  int64_t depth_stride;
  int32_t lines;
  bool along_depth;  // Vectors lie along the depth, not across the lines.
  bool aligned;      // Vectors are contiguous and start on 16-byte boundaries.
};

// Turns a row or a column of the output into an offset. It may stand for up to four dimensions, the innermost first.
struct OutputAxis {
  int64_t strides[4];
  Divider<int32_t> sizes[3];
  bool linear;  // Only strides[0] matters.
};

enum class Activation : uint8_t { kNone, kRelu, kGelu };

// A factor for each row or column of the output. Only sums of float32 have them.
struct OutputScales {
  const void* data;  // Null if absent.
  int32_t stride;
  bool wide;  // They have the type of the sums, not of the operands.
};

// The last two are not wide, scaled or activated, and write aligned 16-byte vectors of rows that lie an int32 apart.
enum class EpilogueForm : uint8_t {
  kAny,
  kPlain,       // The addend is absent, or the same in each row.
  kAddsToRows,  // It is aligned like the output, or the same in each column.
};

// out = activation(alpha * row scale * column scale * sum + beta * addend).
struct Epilogue {
  alignas(16) uint8_t alpha[16];  // Both in the type of the sums.
  alignas(16) uint8_t beta[16];
  void* out;
  int64_t batch_stride;
  OutputAxis rows;
  OutputAxis columns;
  const void* addend;  // Null if absent. It has the output's type.
  int64_t addend_batch_stride;
  int64_t addend_row_stride;
  int64_t addend_column_stride;
  OutputScales row_scales;  // Only beside column scales.
  OutputScales column_scales;
  Activation activation;
  bool wide;            // The output has the type of the sums, not of the operands.
  bool aligned;         // Each run of the output is one whole, aligned vector.
  bool addend_aligned;  // And so is each run of the addend.
  EpilogueForm form;
};

// The grid is one-dimensional, so that no count meets the limit of 65,535: tiles, then batches, then splits.
// Split s sums its part of the depth into batch s * batches + b of the output.
struct GemmParams {
  int32_t rows;
  int32_t columns;
  int32_t depth;
  int32_t depth_per_split;
  int32_t row_tiles;
  int32_t column_tiles;
  int32_t batches;
  Epilogue epilogue;
};

// Divides the rows or the depth among products. Each takes its own batch of the operands and output that have batches.
struct GemmGroups {
  const int32_t* ends;
  int32_t count;
  bool divide_depth;
  ErrorSink bad_end;
};

}  // namespace mydev::device
