// What the ops that scatter share.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/cuda/ops/indexing.h"

namespace torch_mydev {

// In a fixed order if torch.use_deterministic_algorithms asks for it.
void Scatter(const mydev::cuda::Selection& target, const mydev::Tensor& values, mydev::cuda::Combine combine);

// Refuses a number that the target's dtype cannot hold, as the CPU does.
void ScatterFill(const mydev::cuda::Selection& target, const at::Scalar& value);

}  // namespace torch_mydev
