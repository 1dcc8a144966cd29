// The steps that batch, group and layer norm are made of. Statistics and parameters are broadcast to the input, so one
// set of kernels serves every choice of dimensions and every memory format.
#pragma once

#include <optional>

#include "csrc/cuda/reduce/reduce_loop.h"

namespace mydev::cuda {

struct Moments {
  Tensor mean;
  Tensor rstd;  // 1 / sqrt(variance + eps)
};

struct Affine {
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
};

struct RunningMoments {
  std::optional<Tensor> mean;
  std::optional<Tensor> variance;
  double momentum = 0;
};

// Sums of the gradient, and of the gradient times the normalised input: the gradients of a bias and of a weight.
struct GradSums {
  std::optional<Tensor> plain;
  std::optional<Tensor> normalised;
};

// Without `eps`, the variance takes the place of `rstd`.
absl::Status FindMoments(const Tensor& input, DimSet dims, std::optional<double> eps, const Moments& out,
                         const RunningMoments& running, Stream stream);

absl::Status Normalize(const Tensor& input, const Moments& moments, const Affine& affine, const Tensor& out,
                       Stream stream);
// Both steps, over all dimensions but the second. The moments are in the compute type.
absl::Status BatchNorm(const Tensor& input, double eps, const Affine& affine, const RunningMoments& running,
                       const Moments& moments, const Tensor& out, Stream stream);
// The same over the last two of [batch, group, channel of the group, position].
absl::Status GroupNorm(const Tensor& input, double eps, const Affine& affine, const Moments& moments, const Tensor& out,
                       Stream stream);
absl::Status NormalizeByVariance(const Tensor& input, const Tensor& mean, const Tensor& variance, double eps,
                                 const Affine& affine, const Tensor& out, Stream stream);
absl::StatusOr<Tensor> InverseDeviation(const Tensor& variance, double eps, Stream stream);

absl::Status SumGrads(const Tensor& grad, const Tensor& input, const std::optional<Tensor>& mean, const Tensor& rstd,
                      DimSet dims, const GradSums& out, Stream stream);
// Finishes sums that were taken in parts. Both `parts` must be present.
absl::Status MergeGradSums(const GradSums& parts, DimSet dims, const GradSums& out, Stream stream);

// With `frozen` moments, which did not come from this input, the gradient does not flow through them.
absl::Status BatchNormBackward(const Tensor& grad, const Tensor& input, const Moments& moments, bool frozen,
                               const std::optional<Tensor>& weight, const std::optional<Tensor>& grad_input,
                               const GradSums& grad_affine, Stream stream);

// The tensors are [batch, group, channel of the group, position], with size 1 where they do not vary.
absl::Status GroupNormBackward(const Tensor& grad, const Tensor& input, const Moments& moments,
                               const std::optional<Tensor>& weight, const std::optional<Tensor>& grad_input,
                               const GradSums& grad_affine, Stream stream);

}  // namespace mydev::cuda
