#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

constexpr int kTransposeTile = 32;
constexpr int kTransposeRows = 8;  // Of threads.

// A copy whose target is contiguous along its columns, and whose source along its rows.
template <class Index>
struct TransposePlan {
  Shape<Index> tiles;  // Along the columns, along the rows, then any other dimensions.
  Strided<Index> to;   // From tile to tile, as `from` is.
  Strided<Index> from;
  Index columns;
  Index rows;
  Index to_row_stride;
  Index from_column_stride;
};

}  // namespace mydev::device
