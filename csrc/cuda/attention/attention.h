// softmax(scale * query key^T + bias) value, in memory that is linear in the lengths.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/candidates.h"
#include "csrc/cuda/kernels/philox_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Sequences of different lengths, each with a sliding window. The tensors here are contiguous int32.
struct PackedSequences {
  int64_t count = 0;
  int64_t max_queries = 0;
  int64_t max_keys = 0;
  // [count + 1] places along the length of a batch of one. Without them, each item of the batch is a sequence.
  std::optional<Tensor> query_starts;
  std::optional<Tensor> key_starts;
  std::optional<Tensor> used_keys;  // [count]
  std::optional<Tensor> pages;      // [count, any]: the items of the keys' batch that make up each sequence.
  // How far a query sees on each side of its own key. A sequence's last query has its last key.
  int64_t left = 0;
  int64_t right = 0;
  bool may_split = true;  // If not, a sequence's result does not depend on the others.
};

// flex_attention's changes to the scores. The source defines them as flex_attention.cuh says.
struct FlexMods {
  std::string_view source;
  Tensor blocks;  // BlockStates, broadcast to [batch, heads, blocks of queries, blocks of keys].
  int64_t block_queries;
  int64_t block_keys;
  std::vector<Tensor> tensors;
  std::vector<int64_t> numbers;
  std::optional<Tensor> grad_log_sum_exp = {};
};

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
  Tensor log_sum_exp;          // float32 [batch, heads, queries].
  std::optional<Tensor> seed;  // int64 numbers, for dropout.
  std::optional<Tensor> offset;
  device::PhiloxState random = {};  // For the forward pass, with dropout.

  // One of these may take the place of a bias, `causal` and dropout.
  std::optional<PackedSequences> packed = {};
  std::optional<FlexMods> flex = {};
  bool allow_tf32 = false;

  int64_t width() const { return std::max(key.size(3), value.size(3)); }
  int64_t group() const { return query.size(1) / key.size(1); }
  int64_t key_heads() const { return (packed ? packed->count : query.size(0)) * key.size(1); }  // Of all sequences.
  int64_t queries() const { return packed ? packed->max_queries : query.size(2); }
  int64_t rows() const { return group() * queries(); }
  int64_t keys() const { return packed ? packed->max_keys : key.size(2); }
};

// The words are those of attention_params.h.
struct AttentionTiling {
  int width;  // To which heads are padded with zeros.
  int own;
  int streamed;
  bool tensor_cores = false;
  int64_t warps = 4;
  int64_t splits = 1;
  int64_t keys_per_part = 0;
};

inline constexpr int kAttentionDraws = 4;  // To reserve for each thread, with dropout.

// `width` is the larger of the keys' and the values'.
bool HasAttentionKernel(DType dtype, int64_t width, bool backward, int device);

// For the forward pass.
Plans<AttentionProblem, AttentionTiling> Candidates(const AttentionProblem& problem, const DeviceProperties& card);

absl::Status Attention(AttentionProblem problem, const device::PhiloxState& random, Stream stream);

absl::Status AttentionBackward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value,
                               const Tensor& grad_out, const AttentionProblem& problem, Stream stream);

}  // namespace mydev::cuda
