// softmax(scale * query key^T + bias) value, in memory that is linear in the lengths.
#pragma once

#include <cstdint>
#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/candidates.h"
#include "csrc/cuda/kernels/philox_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Tensors are [batch, heads, length, width], with any strides, and not empty. Keys and values may have fewer heads.
struct AttentionProblem {
  Tensor query;
  Tensor key;
  Tensor value;
  std::optional<Tensor> bias;  // Broadcast to [batch, heads, queries, keys].
  double scale = 1;
  bool causal = false;  // Query i sees the keys up to i.
  double dropout = 0;

  // Written by the forward pass and read by the backward pass.
  Tensor out;
  Tensor log_sum_exp;  // float32 [batch, heads, queries].
  Tensor seed;         // int64 numbers.
  Tensor offset;
  device::PhiloxState random = {};  // For the forward pass, with dropout.
};

struct AttentionTiling {
  int width;  // To which heads are padded with zeros.
  int64_t splits;
  int64_t keys_per_split;
};

inline constexpr int kAttentionDraws = 4;  // To reserve for each thread, with dropout.

// `width` is the larger of the keys' and the values'.
bool HasAttentionKernel(DType dtype, int64_t width, bool backward, int device);

// For the forward pass. The backward pass has one kernel.
Plans<AttentionProblem, AttentionTiling> Candidates(const AttentionProblem& problem, const DeviceProperties& card);

absl::Status Attention(AttentionProblem problem, const device::PhiloxState& random, Stream stream);

absl::Status AttentionBackward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value,
                               const Tensor& grad_out, const AttentionProblem& problem, Stream stream);

}  // namespace mydev::cuda
