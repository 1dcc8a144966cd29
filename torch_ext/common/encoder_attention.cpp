#include "torch_ext/common/encoder_attention.h"

#include <ATen/ops/_nested_from_padded.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <array>
#include <cmath>
#include <limits>
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr int64_t kKeyPaddingMask = 1;

at::Tensor Padded(const at::Tensor& tensor) { return tensor.is_nested() ? tensor.to_padded_tensor(0) : tensor; }

// From [batch, length, width] to [batch, heads, length, width / heads].
at::Tensor SplitHeads(const at::Tensor& tensor, int64_t heads) {
  return tensor.unflatten(-1, {heads, tensor.size(-1) / heads}).transpose(1, 2);
}

double QueryScale(const at::Tensor& query) { return 1 / std::sqrt(static_cast<double>(query.size(-1))); }

std::tuple<at::Tensor, at::Tensor, at::Tensor> SplitProjection(const at::Tensor& qkv, const at::Tensor& bias,
                                                               int64_t heads) {
  const at::Tensor biased = Padded(qkv).add(bias);
  TORCH_CHECK(biased.dim() == 3 && heads > 0 && biased.size(2) % (3 * heads) == 0,
              "_transform_bias_rescale_qkv(): expected 'qkv' to be [batch, length, 3 * num_heads * head size]");
  const at::Tensor parts = SplitHeads(biased, 3 * heads).unflatten(1, {3, heads}).transpose(0, 1).contiguous();
  return {parts[0].mul_(QueryScale(parts)), parts[1], parts[2]};
}

std::array<at::Tensor, 3> Project(const std::array<at::Tensor, 3>& inputs, const at::Tensor& weight,
                                  const at::Tensor& bias, int64_t heads) {
  std::vector<at::Tensor> parts;
  if (inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2])) {
    parts = Padded(at::linear(inputs[0], weight, bias)).chunk(3, -1);
  } else {
    for (int i = 0; i < 3; ++i) parts.push_back(Padded(at::linear(inputs[i], weight.chunk(3)[i], bias.chunk(3)[i])));
  }
  return {SplitHeads(parts[0], heads), SplitHeads(parts[1], heads), SplitHeads(parts[2], heads)};
}

// [batch, 1, 1, length]: true within each sequence of a nested tensor.
at::Tensor WithinSequences(const at::Tensor& nested, int64_t length) {
  const at::Tensor lengths = nested._nested_tensor_size().select(1, 0).to(nested.device());
  return at::arange(length, lengths.options()).lt(lengths.view({-1, 1, 1, 1}));
}

// Which keys each query may see, or nothing for all. As on the CPU, any number but zero in `mask` hides a key.
std::optional<at::Tensor> Visible(const at::Tensor& key, int64_t length, const std::optional<at::Tensor>& mask,
                                  std::optional<int64_t> mask_type) {
  const bool has_mask = IsPresent(mask);
  TORCH_CHECK(!(key.is_nested() && has_mask), "NestedTensor with mask is not supported yet");
  if (key.is_nested()) return WithinSequences(key, length);
  if (!has_mask) return std::nullopt;
  const at::Tensor visible = mask->logical_not();
  return mask_type == kKeyPaddingMask && visible.dim() == 2 ? visible.unsqueeze(1).unsqueeze(1) : visible;
}

std::tuple<at::Tensor, at::Tensor> MultiHeadAttention(const at::Tensor& query, const at::Tensor& key,
                                                      const at::Tensor& value, int64_t width, int64_t heads,
                                                      const at::Tensor& qkv_weight, const at::Tensor& qkv_bias,
                                                      const at::Tensor& out_weight, const at::Tensor& out_bias,
                                                      const std::optional<at::Tensor>& mask, bool needs_weights,
                                                      bool averages_weights, std::optional<int64_t> mask_type) {
  TORCH_CHECK(query.dim() == 3 && key.dim() == 3 && value.dim() == 3, "expected 3-D `query`, `key` and `value`, got ",
              query.dim(), "-D, ", key.dim(), "-D and ", value.dim(), "-D tensors");
  TORCH_CHECK(qkv_weight.sizes() == at::IntArrayRef({3 * width, width}),
              "expected `qkv_weight` to be [3 * embed_dim, embed_dim], got ", qkv_weight.sizes());
  TORCH_CHECK(heads > 0 && width % heads == 0, "`embed_dim` must divide evenly by `num_heads`");
  const auto [q, k, v] = Project({query, key, value}, qkv_weight, qkv_bias, heads);
  const std::optional<at::Tensor> visible = Visible(key, k.size(2), mask, mask_type);

  at::Tensor weights;
  if (needs_weights) {
    weights = q.mul(QueryScale(q)).matmul(k.mT());
    if (visible) weights = weights.where(*visible, -std::numeric_limits<double>::infinity());
    weights = weights.softmax(-1);
    if (query.is_nested()) weights = weights.where(WithinSequences(query, q.size(2)).mT(), 0);
  }
  at::Tensor mixed = needs_weights ? weights.matmul(v) : at::scaled_dot_product_attention(q, k, v, visible);
  mixed = mixed.transpose(1, 2).flatten(2);
  if (query.is_nested()) mixed = at::_nested_from_padded(mixed, query._nested_tensor_size());
  return {at::linear(mixed, out_weight, out_bias), needs_weights && averages_weights ? weights.mean(1) : weights};
}

}  // namespace

void AddEncoderAttention(OpTable& table) {
  table.Add("_native_multi_head_attention", &MultiHeadAttention);
  table.Add("_transform_bias_rescale_qkv", &SplitProjection);
}

MYDEV_COMMON_OPS(table) {
  AddEncoderAttention(table);
  ReuseAten(table, {"_transformer_encoder_layer_fwd"});
}

}  // namespace torch_mydev
