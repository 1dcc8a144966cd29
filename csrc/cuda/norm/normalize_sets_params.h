#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

// A set is the elements that are normalised together: some contiguous runs of the same length. Strides count elements.
struct SetPlan {
  int64_t set_stride;
  int64_t run_stride;
  Divider<int32_t> run_vectors;
  int32_t vectors;   // In a set.
  int32_t channels;  // In a set: one, or one for each run.
  int32_t groups;    // After this many sets, the channels start again.
};

}  // namespace mydev::device
