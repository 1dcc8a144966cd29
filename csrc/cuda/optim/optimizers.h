// Fused optimizer steps and loss scaling. optimizers_params.h says which lists each step takes.
#pragma once

#include "csrc/cuda/optim/multi_tensor.h"
#include "csrc/cuda/optim/optimizers_params.h"

namespace mydev::cuda {

absl::Status AdamStep(const TensorLists& lists, const device::AdamOptions& options, Stream stream);
absl::Status SgdStep(const TensorLists& lists, const device::SgdOptions& options, Stream stream);
absl::Status AdagradStep(const TensorLists& lists, const device::AdagradOptions& options, Stream stream);

// Multiplies the one list by `inverse_scale`, and sets `found_inf` if any element was not finite. Both are float32.
absl::Status Unscale(const TensorLists& lists, const Tensor& inverse_scale, const Tensor& found_inf, Stream stream);

}  // namespace mydev::cuda
