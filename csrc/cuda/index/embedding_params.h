#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

// PyTorch's numbering.
enum class BagMode : int32_t { kSum, kMean, kMax };

// Indices, offsets and scales are contiguous.
struct Bags {
  const void* indices;
  const void* offsets;
  const void* scales;  // One for each index, or null.
  void* sizes;         // Written: how many rows each bag holds, padding left out.
  void* argmax;        // Written for kMax: [bags, columns], the row of each maximum, or -1 in an empty bag.
  int64_t index_count;
  int64_t offset_count;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t padding_row;
  BagMode mode;
  ErrorSink bad_index;
  ErrorSink bad_offset;
};

}  // namespace mydev::device
