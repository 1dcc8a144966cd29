#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

constexpr int kMaxIndices = 16;

// The dimensions that index tensors choose along. Strides count elements of the pointer that they are added to.
struct IndexedDims {
  int64_t sizes[kMaxIndices];
  int64_t strides[kMaxIndices];
  ErrorSink errors;
  int32_t wraps;       // Whether negative indices count from the end.
  int32_t unit_bytes;  // For plain moves.
};

// So that no thread walks a long run of equal keys alone, aligned chunks of 128, 128^2... keys are combined first.
constexpr int kLogScatterChunk = 7;

// The places that a scatter's rows of values go to, sorted.
struct SortedKeys {
  const int64_t* keys;
  const int64_t* order;  // The row of each key.
  int64_t count;
  int64_t row_length;
};

}  // namespace mydev::device
