#pragma once

#include "absl/types/span.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// The products of `input` [rows, depth] with each of `weights` [columns, depth], side by side in `out`, which has the
// dtype of their sums and overlaps none of them. With a few rows and weights, that is one launch.
absl::Status JointLinear(const Tensor& out, const Tensor& input, absl::Span<const Tensor> weights, bool allow_tf32,
                         Stream stream);

}  // namespace mydev::cuda
