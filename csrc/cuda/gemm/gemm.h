#pragma once

#include <cstdint>
#include <optional>

#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/candidates.h"
#include "csrc/cuda/gemm/gemm_params.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct GemmOptions {
  std::optional<Tensor> addend;  // Broadcast to the output, which it may be. Not read if beta is zero.
  Scalar alpha = int64_t{1};
  Scalar beta = int64_t{1};
  device::Activation activation = device::Activation::kNone;
  bool allow_tf32 = false;
};

// out = activation(alpha * a b + beta * addend), for matrices or batches of them, with any strides.
// `out` has the operands' dtype, or that of their sums: float32 for narrower floats, int32 for narrower integers.
absl::Status Gemm(const Tensor& out, const Tensor& a, const Tensor& b, const GemmOptions& options, Stream stream);

// The operands are [batch, lines, depth] and overlap nothing that is written. The output is not empty.
struct GemmProblem {
  Tensor a;
  Tensor b;
  GemmOutput output;
  bool allow_tf32 = false;
};

Plans<GemmProblem, GemmTiling> Candidates(const GemmProblem& problem, const DeviceProperties& card);

}  // namespace mydev::cuda
