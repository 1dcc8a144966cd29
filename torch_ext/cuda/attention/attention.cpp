// scaled_dot_product_attention asks each device which way to go, and sends ours to the "overrideable" op.
#include "csrc/cuda/attention/attention.h"

#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "torch_ext/aten/stubs.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/common/packed_attention.h"
#include "torch_ext/common/transforms.h"
#include "torch_ext/cuda/gemm/matmul.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using at::Tensor;

// Why the kernels cannot take these operands, or null. Sizes may be symbolic: torch.compile asks too.
const char* Obstacle(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask, bool grouped) {
  // Where only values can tell, plain math takes over.
  const auto differ = [](const c10::SymInt& a, const c10::SymInt& b) { return !TORCH_GUARD_OR_FALSE(a.sym_eq(b)); };
  for (const Tensor* input : {&query, &key, &value}) {
    if (input->is_nested() || input->dim() != 4) return "query, key and value must be dense and 4-dimensional";
    if (TORCH_GUARD_OR_TRUE(input->sym_numel().sym_eq(0))) return "query, key and value must not be empty";
    if (input->dtype() != query.dtype()) return "query, key and value must have one dtype";
    if (differ(input->sym_size(0), query.sym_size(0))) return "query, key and value must have one batch size";
  }
  if (differ(key.sym_size(1), value.sym_size(1)) || differ(key.sym_size(2), value.sym_size(2)) ||
      differ(key.sym_size(3), query.sym_size(3))) {
    return "key must have the heads and length of value, and the width of query";
  }
  if (grouped ? differ(query.sym_size(1) % key.sym_size(1), 0) : differ(query.sym_size(1), key.sym_size(1))) {
    return "key must have the heads of query or, with enable_gqa, a divisor of them";
  }
  if (!mask.defined()) return nullptr;
  if (mask.dtype() != at::kBool && mask.dtype() != query.dtype()) return "the mask must be bool or have query's dtype";
  for (int64_t dim = -1; dim >= -mask.dim(); --dim) {
    if (dim < -4 || (differ(mask.sym_size(dim), 1) &&
                     differ(mask.sym_size(dim), dim == -1 ? key.sym_size(2) : query.sym_size(dim)))) {
      return "the mask must broadcast to [batch, heads, queries, keys]";
    }
  }
  return nullptr;
}

const char* ReasonForMath(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask, bool causal,
                          bool grouped) {
  if (!AllowsFusedAttention()) return "the fused kernels are disabled";
  if (const char* obstacle = Obstacle(query, key, value, mask, grouped)) return obstacle;
  if (mask.defined() && causal) return "attn_mask and is_causal must not both be given";
  const bool training = at::GradMode::is_enabled();
  if (training && mask.defined() && mask.requires_grad()) return "the mask must not need a gradient";
  const int64_t width =
      std::max(key.sym_size(3).guard_int(__FILE__, __LINE__), value.sym_size(3).guard_int(__FILE__, __LINE__));
  const bool backward = training && (query.requires_grad() || key.requires_grad() || value.requires_grad());
  const bool supported = mydev::cuda::HasAttentionKernel(DTypeOf(query.scalar_type()), width, backward,
                                                         *bridge::GetDevice(query.device()));
  return supported ? nullptr : "the dtype must be float16, bfloat16 or float32, and a head must fit in shared memory";
}

int64_t Choose(const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
               double /*dropout*/, bool causal, std::optional<double> /*scale*/, bool grouped) {
  if (NeedsPlainAttention(query, key, value, mask)) return static_cast<int64_t>(at::SDPBackend::math);
  const char* reason = ReasonForMath(query, key, value, mask.value_or(Tensor()), causal, grouped);
  TORCH_CHECK(reason == nullptr || at::globalContext().userEnabledMathSDP(),
              "No viable backend for scaled_dot_product_attention was found. No available kernel: ", reason,
              ". Allow SDPBackend.MATH.");
  return static_cast<int64_t>(reason == nullptr ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

struct Inputs {
  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  Tensor bias;
  double dropout;
  bool causal;
  std::optional<double> scale;

  void Validate() const {
    const char* obstacle = Obstacle(query, key, value, bias, /*grouped=*/true);
    TORCH_CHECK(obstacle == nullptr, mydev::CurrentOpName(), "(): ", obstacle);
    TORCH_CHECK(!bias.defined() || bias.dtype() == query.dtype(), "attn_bias must have the dtype of query");
    TORCH_CHECK(dropout >= 0 && dropout <= 1, "dropout probability has to be between 0 and 1, but got ", dropout);
  }

  at::DimVector OutSizes() const { return {query.size(0), query.size(1), query.size(2), value.size(3)}; }

  mydev::cuda::AttentionProblem With(const Tensor& out, const Tensor& log_sum_exp, const Tensor& seed,
                                     const Tensor& offset) const {
    return {.query = In(query),
            .key = In(key),
            .value = In(value),
            .bias = In(std::optional(bias)),
            .scale = scale.value_or(1 / std::sqrt(query.size(3))),
            .causal = causal,
            .dropout = dropout,
            .out = In(out),
            .log_sum_exp = In(log_sum_exp),
            .seed = In(seed),
            .offset = In(offset),
            .allow_tf32 = AllowsTf32()};
  }
};

// In the order of the query's dimensions, as the op's meta function promises.
Tensor NewOutput(const Tensor& query, at::IntArrayRef sizes) {
  if (query.sizes() == sizes) return at::empty_like(query);
  std::array<int, 4> order = {3, 2, 1, 0};
  std::ranges::stable_sort(order, {}, [&](int dim) { return query.stride(dim); });
  std::array<int64_t, 4> strides{};
  for (int64_t stride = 1; const int dim : order) strides[dim] = std::exchange(stride, stride * sizes[dim]);
  return NewTensor(sizes, strides, query.scalar_type());
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> Forward(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& bias, double dropout,
    bool causal, bool return_debug_mask, std::optional<double> scale) {
  const Inputs inputs = {query, key, value, bias.value_or(Tensor()), dropout, causal, scale};
  inputs.Validate();
  TORCH_CHECK(!return_debug_mask, "return_debug_mask is not supported: the fused kernel never holds all the weights");
  Tensor out = NewOutput(query, inputs.OutSizes());
  Tensor log_sum_exp = NewTensor(query.sizes().slice(0, 3), at::kFloat);
  // On the device, so that each replay of a graph can pass its own to the backward pass.
  Tensor seed = NewTensor({}, at::kLong);
  Tensor offset = NewTensor({}, at::kLong);
  const auto random =
      dropout > 0 ? ReservePhilox(std::nullopt, mydev::cuda::kAttentionDraws) : mydev::device::PhiloxState{};
  Check(mydev::cuda::Attention(inputs.With(out, log_sum_exp, seed, offset), random, OpStream()));
  return {out, log_sum_exp, {}, {}, query.size(2), key.size(2), seed, offset, {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> Backward(const Tensor& grad_out, const Tensor& query, const Tensor& key,
                                                    const Tensor& value, const Tensor& bias, std::array<bool, 4> wanted,
                                                    const Tensor& out, const Tensor& log_sum_exp,
                                                    const Tensor& /*query_starts*/, const Tensor& /*key_starts*/,
                                                    int64_t /*max_queries*/, int64_t /*max_keys*/, double dropout,
                                                    bool causal, const Tensor& seed, const Tensor& offset,
                                                    std::optional<double> scale) {
  if (!grad_out.defined()) return {};
  const Inputs inputs = {query, key, value, bias, dropout, causal, scale};
  inputs.Validate();
  TORCH_CHECK(
      !wanted[3] || !bias.defined(),
      "the fused kernel has no gradient for attn_bias. Call scaled_dot_product_attention, which then uses plain math.");
  const auto is = [](const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType type) {
    return tensor.defined() && tensor.sizes() == sizes && tensor.scalar_type() == type;
  };
  TORCH_CHECK(is(grad_out, inputs.OutSizes(), query.scalar_type()) && is(out, inputs.OutSizes(), query.scalar_type()) &&
                  is(log_sum_exp, query.sizes().slice(0, 3), at::kFloat) && is(seed, {}, at::kLong) &&
                  is(offset, {}, at::kLong),
              "grad_out, out, logsumexp, philox_seed and philox_offset must match the results of the forward op");
  Tensor grad_query = at::empty_like(query);
  Tensor grad_key = at::empty_like(key);
  Tensor grad_value = at::empty_like(value);
  Check(mydev::cuda::AttentionBackward(Out(grad_query), Out(grad_key), Out(grad_value), In(grad_out),
                                       inputs.With(out, log_sum_exp, seed, offset), OpStream()));
  return {grad_query, grad_key, grad_value, {}};
}

mydev::cuda::AttentionProblem Describe(const PackedAttention& call) {
  return {.query = In(call.query),
          .key = In(call.key),
          .value = In(call.value),
          .scale = call.scale,
          .out = In(call.out),
          .log_sum_exp = In(call.log_sum_exp),
          .packed = mydev::cuda::PackedSequences{call.sequences, call.max_queries, call.max_keys, In(call.query_starts),
                                                 In(call.key_starts), In(call.used_keys), In(call.pages), call.left,
                                                 call.right, call.may_split},
          .allow_tf32 = AllowsTf32()};
}

void PackedForward(const PackedAttention& call) { Check(mydev::cuda::Attention(Describe(call), {}, OpStream())); }

void PackedBackward(const PackedAttention& call, const PackedGradients& gradients) {
  Check(mydev::cuda::AttentionBackward(Out(gradients.query), Out(gradients.key), Out(gradients.value),
                                       In(gradients.out), Describe(call), OpStream()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&Choose);
  table.Add("_fused_sdp_choice", &Choose);
  table.Add("_scaled_dot_product_fused_attention_overrideable", &Forward);
  table.Add("_scaled_dot_product_fused_attention_overrideable_backward", &Backward);
  AddPackedAttention(table, &PackedForward, &PackedBackward);
}

}  // namespace torch_mydev
