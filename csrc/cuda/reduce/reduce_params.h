#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

constexpr int kReduceThreads = 256;
constexpr int kMaxReduceOperands = 8;

// The dimension that is innermost in memory is cut into groups of a vector's width, and a thread loads a group at
// a time: neighbours if they are aligned, else elements so far apart that neighbouring threads load neighbours.
template <class Index>
struct ReducePlan {
  Shape<Index> kept;
  Shape<Index> reduced;
  Strided<Index> operands[kMaxReduceOperands];  // Strides: the kept dimensions, then the reduced ones.

  Divider<Index> groups;  // In the innermost dimension.
  Index inner_size;
  Index group_step;  // From one group to the next, and
  Index item_step;   // from one item of a group to the next, in coordinates.
  bool by_vectors;
  bool inner_is_kept;

  // `depth` threads share the `steps` loads of each column: an output, or a group of them.
  Index columns;
  Index steps;
  int32_t depth;

  // When blocks share a column (gridDim.y > 1) they leave states here, [output][block], and a second launch merges.
  void* partials;
  bool merging;
};

struct NoParams {};

struct SumParams {
  double divisor;
};

struct NormParams {
  double p;
  bool take_root;
};

struct VarianceParams {
  double divisor;
  bool take_root;
};

}  // namespace mydev::device
