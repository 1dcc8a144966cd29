// Layer norm along the rows of a contiguous matrix. The other tensors are contiguous too. Without means, RMS norm.
#pragma once

#include <optional>

#include "csrc/cuda/norm/normalize.h"

namespace mydev::cuda {

absl::Status LayerNorm(const Tensor& input, const Affine& affine, double eps, const Tensor& out,
                       const std::optional<Tensor>& means, const Tensor& rstds, Stream stream);

// The statistics are columns, and the gradients of the parameters are rows.
absl::Status LayerNormBackward(const Tensor& grad, const Tensor& input, const std::optional<Tensor>& means,
                               const Tensor& rstds, const std::optional<Tensor>& weight,
                               const std::optional<Tensor>& grad_input, const GradSums& grad_affine, Stream stream);

}  // namespace mydev::cuda
