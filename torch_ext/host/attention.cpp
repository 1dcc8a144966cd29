// scaled_dot_product_attention chooses between the fused kernel and plain math as it does on the CPU.
#include "csrc/host/kernels/attention.h"

#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "torch_ext/host/shortcut.h"
#include "torch_ext/ops/operands.h"
#include "torch_ext/ops/transforms.h"

namespace torch_mydev::host {
namespace {

bool HasContiguousRows(const at::Tensor& tensor) {
  return IsPlainFloat(tensor) && tensor.dim() == 4 && tensor.stride(3) == 1;
}

// A dimension of size one is broadcast.
template <class T>
mydev::host::HeadRows<T> RowsOf(const at::Tensor& tensor, T* data) {
  const auto stride = [&](int64_t dim) { return tensor.size(dim) == 1 ? 0 : tensor.stride(dim); };
  return {data, stride(0), stride(1), stride(2)};
}

bool IsMaskFor(const at::Tensor& mask, const at::Tensor& query, const at::Tensor& key) {
  const auto fits = [&](int64_t dim) { return mask.size(dim) == 1 || mask.size(dim) == query.size(dim); };
  return HasContiguousRows(mask) && fits(0) && fits(1) && fits(2) && mask.size(3) == key.size(2);
}

bool IsFlashProblem(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  return std::ranges::all_of(std::array{&query, &key, &value},
                             [](const at::Tensor* tensor) {
                               return !tensor->is_nested() && IsPlain(*tensor) && tensor->is_floating_point() &&
                                      tensor->dim() == 4 && tensor->stride(3) == 1;
                             }) &&
         key.sizes() == value.sizes() && key.size(0) == query.size(0) && key.size(3) == query.size(3);
}

std::optional<std::tuple<at::Tensor, at::Tensor>> Attention(const at::Tensor& query, const at::Tensor& key,
                                                            const at::Tensor& value, double dropout, bool causal,
                                                            const std::optional<at::Tensor>& mask,
                                                            std::optional<double> scale) {
  if (!HasContiguousRows(query) || !HasContiguousRows(key) || !HasContiguousRows(value) || dropout != 0 ||
      key.sizes() != value.sizes() || key.size(0) != query.size(0) || query.size(1) % key.size(1) != 0 ||
      key.size(3) != query.size(3) || query.size(3) > mydev::host::kMaxHeadSize ||
      (IsPresent(mask) && !IsMaskFor(*mask, query, key))) {
    return std::nullopt;
  }
  at::Tensor out = at::empty_like(query);
  if (out.stride(3) != 1) return std::nullopt;
  const int64_t heads = query.size(1);
  const int64_t queries = query.size(2);
  at::Tensor log_sum_exp = NewTensor(query.sizes().slice(0, 3), {queries * heads, 1, heads}, at::kFloat);
  Check(mydev::host::Attend(
      GetProcessor(), {.batch = query.size(0),
                       .heads = heads,
                       .heads_per_key = heads / key.size(1),
                       .queries = queries,
                       .keys = key.size(2),
                       .head_size = query.size(3),
                       .scale = static_cast<float>(scale.value_or(1 / std::sqrt(query.size(3)))),
                       .causal = causal,
                       .query = RowsOf(query, Floats(query)),
                       .key = RowsOf(key, Floats(key)),
                       .value = RowsOf(value, Floats(value)),
                       .mask = IsPresent(mask) ? RowsOf(*mask, Floats(mask)) : mydev::host::HeadRows<const float>{},
                       .out = RowsOf(out, MutableFloats(out)),
                       .log_sum_exp = RowsOf(log_sum_exp, MutableFloats(log_sum_exp))}));
  return std::tuple(std::move(out), std::move(log_sum_exp));
}

int64_t ChooseAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                        const std::optional<at::Tensor>& mask, double dropout, bool causal, std::optional<double> scale,
                        bool grouped) {
  const auto math = static_cast<int64_t>(at::SDPBackend::math);
  if (NeedsPlainAttention(query, key, value, mask)) return math;
  // CUDA's kernels take more than the CPU's, such as dropout. Whoever insists on one gets an answer, by any means.
  if (AllowsFusedAttention() && !at::globalContext().userEnabledMathSDP()) {
    const bool fits = IsFlashProblem(query, key, value) && dropout == 0 &&
                      (!IsPresent(mask) || (!mask->requires_grad() && mask->dim() == 4 && !causal)) &&
                      (grouped ? query.size(1) % key.size(1) == 0 : query.size(1) == key.size(1));
    return fits ? static_cast<int64_t>(at::SDPBackend::flash_attention) : math;
  }
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, causal, scale, grouped);
}

}  // namespace

MYDEV_HOST_OPS(table) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&ChooseAttention);
  table.Add("_fused_sdp_choice", &ChooseAttention);
  AddShortcut(table, "_scaled_dot_product_flash_attention_for_cpu", &Attention);
}

}  // namespace torch_mydev::host
