// Fused optimizer steps and loss scaling. kernels/optimizers_params.h says which lists each step takes.
#pragma once

#include "csrc/cuda/kernels/optimizers_params.h"
#include "csrc/cuda/ops/multi_tensor.h"

namespace mydev::cuda {

absl::Status AdamStep(const TensorLists& lists, const device::AdamOptions& options, Stream stream);
absl::Status SgdStep(const TensorLists& lists, const device::SgdOptions& options, Stream stream);
absl::Status AdagradStep(const TensorLists& lists, const device::AdagradOptions& options, Stream stream);

// Multiplies the one list by `inverse_scale`, and sets `found_inf` if any element was not finite. Both are float32.
absl::Status Unscale(const TensorLists& lists, const Tensor& inverse_scale, const Tensor& found_inf, Stream stream);

}  // namespace mydev::cuda
