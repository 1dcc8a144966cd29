// Hands a product to cuBLASLt, if that is in use and can take it.
#pragma once

#include "csrc/cuda/gemm/gemm.h"

namespace mydev::cuda {

// Both operands are [batch, lines, depth], and overlap nothing that is written. False: our kernels must do it.
absl::StatusOr<bool> TryBlas(const Tensor& a, const Tensor& b, const GemmOutput& output, bool allow_tf32,
                             Stream stream);

}  // namespace mydev::cuda
