#pragma once

#include <cstdint>
#include <optional>

#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/gemm/gemm_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct MatmulOptions {
  std::optional<Tensor> addend;  // Broadcast to the output, which it may be. Not read if beta is zero.
  Scalar alpha = int64_t{1};
  Scalar beta = int64_t{1};
  device::Activation activation = device::Activation::kNone;
  bool allow_tf32 = false;
};

// out = activation(alpha * a b + beta * addend), for matrices or batches of them, with any strides.
// `out` has the operands' dtype, or that of their sums: float32 for narrower floats, int32 for narrower integers.
absl::Status Matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options, Stream stream);

}  // namespace mydev::cuda
