// What the ops that scatter share.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/cuda/index/indexing.h"

namespace torch_mydev {

// torch.use_deterministic_algorithms fixes the order of every scatter.
void Scatter(const mydev::cuda::Selection& target, const mydev::Tensor& values, mydev::cuda::Combine combine,
             mydev::cuda::Order order = mydev::cuda::Order::kAny);

// Refuses a number that the target's dtype cannot hold, as the CPU does.
void ScatterFill(const mydev::cuda::Selection& target, const at::Scalar& value);

}  // namespace torch_mydev
