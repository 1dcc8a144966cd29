#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

constexpr int kSparseThreads = 256;
// The entries are cut into segments of this many. Those that lie within one row are combined ahead, all at once.
constexpr int kSparseSegment = 1024;

// A matrix in compressed rows, or a batch of them. Nothing about its indices is trusted.
struct SparseRows {
  const void* starts;
  const void* columns;
  const void* values;
  int64_t height;
  int64_t width;
  int64_t entries;
  ErrorSink bad_start;
  ErrorSink bad_column;
};

// 2^log_lanes neighbouring threads make one element of the result.
struct SparseProduct {
  SparseRows matrix;
  const void* dense;
  int64_t features;
  int32_t log_lanes;
  void* segments;  // Optional: a combiner's state for each segment and feature.
  void* out;
  void* chosen;  // Only for extremes.
};

}  // namespace mydev::device
