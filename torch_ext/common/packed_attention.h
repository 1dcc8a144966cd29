// ATen's _flash_attention ops, which torch.nn.attention.varlen calls. Each engine brings the two passes.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {

// A call whose shapes have been checked, and that is not empty. The values of its indices have not been.
struct PackedAttention {
  // [batch, heads, length, width]. Packed sequences are a batch of one; with `pages`, the keys' batch counts those.
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor out;          // Zeros before the forward pass.
  at::Tensor log_sum_exp;  // float32 [batch, heads, length].
  double scale = 1;

  int64_t sequences = 0;
  int64_t max_queries = 0;
  int64_t max_keys = 0;
  // Contiguous int32.
  std::optional<at::Tensor> query_starts;
  std::optional<at::Tensor> key_starts;
  std::optional<at::Tensor> used_keys;
  std::optional<at::Tensor> pages;
  // How far a query sees on each side of its own key. A sequence's last query has its last key.
  int64_t left = 0;
  int64_t right = 0;
  bool may_split = true;
};

// Shaped like the call's tensors. The inputs' gradients are zeros before the backward pass.
struct PackedGradients {
  at::Tensor out;
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

void AddPackedAttention(OpTable& table, void (*forward)(const PackedAttention&),
                        void (*backward)(const PackedAttention&, const PackedGradients&));

}  // namespace torch_mydev
