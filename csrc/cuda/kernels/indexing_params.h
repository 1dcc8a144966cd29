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

}  // namespace mydev::device
