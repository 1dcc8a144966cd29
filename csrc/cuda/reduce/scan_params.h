#pragma once

#include "csrc/cuda/kernels/error_params.h"
#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

constexpr int kScanThreads = 256;

// The input is contiguous, [outer, length, inner]. A team of `depth` times `width` threads takes `width` neighbouring
// columns of one segment of the length, a tile of `depth` vectors at a time.
struct ScanPlan {
  int64_t length;
  int64_t inner;
  int64_t teams;
  int64_t teams_across;  // For the `inner` columns.
  int64_t segment_length;
  int32_t depth;
  int32_t width;

  // With several segments (gridDim.y > 1), a first launch leaves the total of each here, [column][segment].
  void* totals;
  bool totals_only;
};

struct ScanOutputs {
  void* values;
  int64_t* indices;
};

// The list of elements that a mask selects.
struct SelectionParams {
  void* list;
  int64_t capacity;
  int64_t list_strides[2];
  ErrorSink too_short;      // Without a log, a short list just ends early.
  Shape<int64_t> shape;     // Of the mask.
  Strided<int64_t> tensor;  // What it selects from.
};

}  // namespace mydev::device
