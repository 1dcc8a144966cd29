// Batch and group norm of contiguous tensors in one launch, where what is normalised together fits on the chip.
// The arguments are as in normalize.h. Each function returns false, having done nothing, if they do not suit it.
#pragma once

#include "csrc/cuda/norm/normalize.h"

namespace mydev::cuda {

// [set, run, position], where positions are contiguous.
struct Sets {
  static Sets OfChannels(const Tensor& batch);
  static Sets OfGroups(const Tensor& groups);

  int64_t count;
  int64_t runs;
  int64_t length;
  int64_t stride;
  int64_t run_stride;
  int64_t groups;
  int64_t channels;  // In a set.
};

absl::StatusOr<bool> TryNormalizeSets(const Sets& sets, const Tensor& input, double eps, const Affine& affine,
                                      const RunningMoments& running, const Moments& moments, const Tensor& out,
                                      Stream stream);

absl::StatusOr<bool> TryBatchNormBackward(const Tensor& grad, const Tensor& input, const Moments& moments,
                                          const std::optional<Tensor>& weight, const Tensor& grad_input,
                                          const GradSums& grad_affine, Stream stream);

}  // namespace mydev::cuda
