#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>

#include "csrc/cuda/kernels/layout_params.h"
#include "torch_ext/bridge/errors.h"

namespace torch_mydev {

// An op that changes its input in several launches must decline before the first, if a later one might meet more
// dimensions than it can merge.
inline void RequireRankForEveryLaunch(std::initializer_list<at::Tensor> operands) {
  for (const at::Tensor& operand : operands) {
    if (operand.dim() <= mydev::device::kMaxRank || operand.is_contiguous()) continue;
    Throw(MYDEV_ERROR(kUnimplemented, "an operand has ", operand.dim(),
                      " dimensions and is not contiguous, and kernels ", "take at most ", mydev::device::kMaxRank,
                      ". Make it contiguous, or reshape it."));
  }
}

}  // namespace torch_mydev
