// scaled_dot_product_attention chooses between the fused kernel and plain math as it does on the CPU.
#include "csrc/host/attention/attention.h"

#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "torch_ext/aten/stubs.h"
#include "torch_ext/common/transforms.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/compiled/launch.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::TypedPointer;

bool HasContiguousRows(const at::Tensor& tensor) {
  return IsAddressableReal(tensor) && tensor.dim() == 4 && tensor.stride(3) == 1;
}

// A dimension of size one is broadcast.
template <class Pointer>
mydev::host::HeadRows<Pointer> RowsOf(const at::Tensor& tensor) {
  const auto stride = [&](int64_t dim) { return tensor.size(dim) == 1 ? 0 : tensor.stride(dim); };
  if constexpr (std::is_pointer_v<Pointer>) {
    return {const_cast<float*>(Floats(tensor)), stride(0), stride(1), stride(2)};
  } else {
    return {Elements(tensor), stride(0), stride(1), stride(2)};
  }
}

at::Tensor WideRows(const at::Tensor& tensor) {
  const at::Tensor wide = Converted(tensor, at::kFloat);
  return wide.stride(3) == 1 ? wide : wide.contiguous();
}

bool IsMaskFor(const at::Tensor& mask, const at::Tensor& query, const at::Tensor& key) {
  const auto fits = [&](int64_t dim) { return mask.size(dim) == 1 || mask.size(dim) == query.size(dim); };
  return HasContiguousRows(mask) && (mask.scalar_type() == at::kFloat || mask.dtype() == query.dtype()) && fits(0) &&
         fits(1) && fits(2) && mask.size(3) == key.size(2);
}

bool IsFlashProblem(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  return std::ranges::all_of(std::array{&query, &key, &value},
                             [](const at::Tensor* tensor) {
                               return !tensor->is_nested() && IsAddressable(*tensor) && tensor->is_floating_point() &&
                                      tensor->dim() == 4 && tensor->stride(3) == 1;
                             }) &&
         key.sizes() == value.sizes() && key.size(0) == query.size(0) && key.size(3) == query.size(3);
}

// One test for both passes, since they must round the scores alike.
struct AttentionCall {
  const at::Tensor& query;
  const at::Tensor& key;
  const at::Tensor& value;
  double dropout;
  bool causal;
  const std::optional<at::Tensor>& mask;
  std::optional<double> scale;

  bool IsOurs() const {
    return IsFlashProblem(query, key, value) && IsAddressableReal(query) && key.dtype() == query.dtype() &&
           value.dtype() == query.dtype() &&
           (query.size(2) <= kMaxMemoryBoundRows || !HasNativeProducts(query.scalar_type())) && dropout == 0 &&
           query.size(1) % key.size(1) == 0 && query.size(3) <= mydev::host::kMaxHeadSize &&
           (!IsPresent(mask) || IsMaskFor(*mask, query, key));
  }

  // The keys and values are read where they lie. These three are float32.
  mydev::host::Attention With(const at::Tensor& wide_query, const at::Tensor& out,
                              const at::Tensor& log_sum_exp) const {
    return {.batch = query.size(0),
            .heads = query.size(1),
            .heads_per_key = query.size(1) / key.size(1),
            .queries = query.size(2),
            .keys = key.size(2),
            .head_size = query.size(3),
            .scale = static_cast<float>(scale.value_or(1 / std::sqrt(query.size(3)))),
            .causal = causal,
            .query = RowsOf<const float*>(wide_query),
            .key = RowsOf<TypedPointer>(key),
            .value = RowsOf<TypedPointer>(value),
            .mask = IsPresent(mask) ? RowsOf<TypedPointer>(*mask) : mydev::host::HeadRows<TypedPointer>{},
            .out = RowsOf<float*>(out),
            .log_sum_exp = RowsOf<float*>(log_sum_exp)};
  }
};

std::optional<std::tuple<at::Tensor, at::Tensor>> Attention(const at::Tensor& query, const at::Tensor& key,
                                                            const at::Tensor& value, double dropout, bool causal,
                                                            const std::optional<at::Tensor>& mask,
                                                            std::optional<double> scale) {
  const AttentionCall call{query, key, value, dropout, causal, mask, scale};
  if (!call.IsOurs()) return std::nullopt;
  const at::Tensor wide_query = WideRows(query);
  const at::Tensor out = at::empty_like(query, at::kFloat);
  if (out.stride(3) != 1) return std::nullopt;
  const int64_t heads = query.size(1);
  at::Tensor log_sum_exp = NewTensor(query.sizes().slice(0, 3), {query.size(2) * heads, 1, heads}, at::kFloat);
  const mydev::host::Attention problem = call.With(wide_query, out, log_sum_exp);
  Launch<mydev::host::Attention, mydev::host::Attend>(
      problem, {out, log_sum_exp}, problem.query.data, problem.key.data.data, problem.value.data.data,
      problem.mask.data.data, problem.out.data, problem.log_sum_exp.data);
  return std::tuple(Converted(out, query.scalar_type()), std::move(log_sum_exp));
}

// In ATen's layout, [batch, row, head, element].
at::Tensor NewHeadGradient(const at::Tensor& of) {
  const int64_t row = of.size(1) * of.size(3);
  return NewTensor(of.sizes(), {of.size(2) * row, of.size(3), row, 1}, at::kFloat);
}

std::optional<std::tuple<at::Tensor, at::Tensor, at::Tensor>> AttentionBackward(
    const at::Tensor& grad, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const at::Tensor& out, const at::Tensor& log_sum_exp, double dropout, bool causal,
    const std::optional<at::Tensor>& mask, std::optional<double> scale) {
  const AttentionCall call{query, key, value, dropout, causal, mask, scale};
  if (!call.IsOurs() || !HasContiguousRows(out) || out.sizes() != query.sizes() || !IsAddressable(grad) ||
      grad.dtype() != query.dtype() || out.dtype() != query.dtype() || grad.sizes() != query.sizes() ||
      !IsAddressableFloat(log_sum_exp) || log_sum_exp.sizes() != query.sizes().slice(0, 3)) {
    return std::nullopt;
  }
  const at::Tensor wide_grad = WideRows(grad);
  const at::Tensor wide_query = WideRows(query);
  const at::Tensor wide_out = WideRows(out);
  const at::Tensor to_query = NewHeadGradient(query);
  const at::Tensor to_key = NewHeadGradient(key);
  const at::Tensor to_value = NewHeadGradient(value);
  Check(mydev::host::AttendBackward(GetProcessor(), call.With(wide_query, wide_out, log_sum_exp),
                                    {.out = RowsOf<const float*>(wide_grad),
                                     .query = RowsOf<float*>(to_query),
                                     .key = RowsOf<float*>(to_key),
                                     .value = RowsOf<float*>(to_value)}));
  const at::ScalarType type = query.scalar_type();
  return std::tuple(Converted(to_query, type), Converted(to_key, type), Converted(to_value, type));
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
  if (!HasOwnKernels()) return;
  table.Add("_scaled_dot_product_flash_attention_for_cpu", &Attention);
  table.Add("_scaled_dot_product_flash_attention_for_cpu_backward", &AttentionBackward);
}

}  // namespace torch_mydev::host
