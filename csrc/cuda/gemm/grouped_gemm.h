#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// A product for each group, all of one dtype and with any strides. `ends` is int32, and only the kernel reads it.
//   a [rows, depth] and b [groups, depth, columns]: it divides the rows. Those after the last group get zeros.
//   a [groups, rows, depth] and b [depth, columns]: likewise, the columns.
//   Two matrices: it divides the depth, and `out` is [groups, rows, columns].
absl::Status GroupedGemm(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& ends, bool allow_tf32,
                         Stream stream);

}  // namespace mydev::cuda
