#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

constexpr int kSparseThreads = 256;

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

}  // namespace mydev::device
