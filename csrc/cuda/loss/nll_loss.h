// The negative log-likelihood loss. The scores have the target's sizes, and then the classes as their last dimension.
#pragma once

#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct NllTarget {
  Tensor classes;
  std::optional<Tensor> weights;  // One for each class, of the scores' dtype.
  int64_t ignored;
};

// One loss for each target.
absl::Status NllLosses(const Tensor& scores, const NllTarget& target, const Tensor& out, Stream stream);
// Their sum, or their weighted mean.
absl::Status NllLoss(const Tensor& scores, const NllTarget& target, bool take_mean, const Tensor& out,
                     const Tensor& total_weight, Stream stream);

// `grad` is broadcast to the targets, and divided by `total_weight` if that is given.
absl::Status NllLossBackward(const Tensor& grad, const NllTarget& target, const std::optional<Tensor>& total_weight,
                             const Tensor& grad_scores, Stream stream);

}  // namespace mydev::cuda
