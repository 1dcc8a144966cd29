// Takes every call whose forward pass our kernel took, since both must round the scores alike.
#include <cmath>

#include "csrc/host/kernels/attention.h"
#include "torch_ext/host/shortcut.h"
#include "torch_ext/ops/operands.h"

namespace torch_mydev::host {
namespace {

bool IsFloatHeads(const at::Tensor& tensor) { return IsPlainFloat(tensor) && tensor.dim() == 4; }

at::Tensor WithDenseRows(const at::Tensor& tensor) { return tensor.stride(3) == 1 ? tensor : tensor.contiguous(); }

// A dimension of size one is broadcast.
template <class T>
mydev::host::HeadRows<T> HeadRowsOf(const at::Tensor& tensor) {
  const auto stride = [&](int64_t dim) { return tensor.size(dim) == 1 ? 0 : tensor.stride(dim); };
  return {const_cast<T*>(Floats(tensor)), stride(0), stride(1), stride(2)};
}

// In ATen's layout, [batch, row, head, element].
at::Tensor NewHeadGradient(const at::Tensor& of) {
  const int64_t row = of.size(1) * of.size(3);
  return NewTensor(of.sizes(), {of.size(2) * row, of.size(3), row, 1}, at::kFloat);
}

bool IsBroadcastMask(const at::Tensor& mask, const at::Tensor& query, const at::Tensor& key) {
  const auto fits = [&](int64_t dim) { return mask.size(dim) == 1 || mask.size(dim) == query.size(dim); };
  return IsFloatHeads(mask) && mask.stride(3) == 1 && fits(0) && fits(1) && fits(2) && mask.size(3) == key.size(2);
}

std::optional<std::tuple<at::Tensor, at::Tensor, at::Tensor>> AttentionBackward(
    const at::Tensor& grad, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const at::Tensor& out, const at::Tensor& log_sum_exp, double dropout, bool causal,
    const std::optional<at::Tensor>& mask, std::optional<double> scale) {
  for (const at::Tensor* tensor : {&query, &key, &value, &out}) {
    if (!IsFloatHeads(*tensor) || tensor->stride(3) != 1) return std::nullopt;
  }
  if (dropout != 0 || key.sizes() != value.sizes() || key.size(0) != query.size(0) ||
      query.size(1) % key.size(1) != 0 || key.size(3) != query.size(3) || query.size(3) > mydev::host::kMaxHeadSize ||
      (IsPresent(mask) && !IsBroadcastMask(*mask, query, key)) || !IsFloatHeads(grad) ||
      grad.sizes() != query.sizes() || out.sizes() != query.sizes() || !IsPlainFloat(log_sum_exp) ||
      log_sum_exp.sizes() != query.sizes().slice(0, 3)) {
    return std::nullopt;
  }
  const at::Tensor dense_grad = WithDenseRows(grad);
  at::Tensor to_query = NewHeadGradient(query);
  at::Tensor to_key = NewHeadGradient(key);
  at::Tensor to_value = NewHeadGradient(value);
  Check(mydev::host::AttendBackward(
      GetProcessor(),
      {.batch = query.size(0),
       .heads = query.size(1),
       .heads_per_key = query.size(1) / key.size(1),
       .queries = query.size(2),
       .keys = key.size(2),
       .head_size = query.size(3),
       .scale = static_cast<float>(scale.value_or(1 / std::sqrt(query.size(3)))),
       .causal = causal,
       .query = HeadRowsOf<const float>(query),
       .key = HeadRowsOf<const float>(key),
       .value = HeadRowsOf<const float>(value),
       .mask = IsPresent(mask) ? HeadRowsOf<const float>(*mask) : mydev::host::HeadRows<const float>{},
       .out = HeadRowsOf<float>(out),
       .log_sum_exp = HeadRowsOf<float>(log_sum_exp)},
      {.out = HeadRowsOf<const float>(dense_grad),
       .query = HeadRowsOf<float>(to_query),
       .key = HeadRowsOf<float>(to_key),
       .value = HeadRowsOf<float>(to_value)}));
  return std::tuple(std::move(to_query), std::move(to_key), std::move(to_value));
}

}  // namespace

MYDEV_HOST_OPS(table) {
  AddShortcut(table, "_scaled_dot_product_flash_attention_for_cpu_backward", &AttentionBackward);
}

}  // namespace torch_mydev::host
