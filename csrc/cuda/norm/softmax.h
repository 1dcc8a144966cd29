#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/norm/softmax_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

using device::SoftmaxKind;

// A tensor without dimensions counts as one row.
absl::Status Softmax(SoftmaxKind kind, const Tensor& input, int dim, const Tensor& out, Stream stream);
absl::Status SoftmaxBackward(SoftmaxKind kind, const Tensor& grad, const Tensor& output, int dim,
                             const Tensor& grad_input, Stream stream);

}  // namespace mydev::cuda
