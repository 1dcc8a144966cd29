#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <initializer_list>

#include "csrc/cuda/kernels/layout_params.h"
#include "torch_ext/bridge/errors.h"

namespace torch_mydev {

// An op that changes its input in several launches must decline before the first, if a later one might meet more
// dimensions than it can merge.
inline void RequireRankForEveryLaunch(std::initializer_list<at::Tensor> operands) {
  // Each break in an operand's strides may part two dimensions, and the one that the op works along parts two more.
  int64_t rank = 0;
  int64_t parts = 3;
  for (const at::Tensor& operand : operands) {
    rank = std::max(rank, operand.dim());
    for (int64_t dim = 1; operand.dim() > mydev::device::kMaxRank && dim < operand.dim(); ++dim) {
      if (operand.stride(dim - 1) != operand.stride(dim) * operand.size(dim)) ++parts;
    }
  }
  if (parts <= mydev::device::kMaxRank) return;
  Throw(MYDEV_ERROR(kUnimplemented, "the operands have ", rank,
                    " dimensions that may not merge, and kernels take at most ", mydev::device::kMaxRank,
                    ". Make them contiguous, or reshape them."));
}

}  // namespace torch_mydev
