// Off the CPU, ATen's LSTM and GRU call fused cells that have no CPU kernel. These are made of CPU ops on aliases.
#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "torch_ext/aten/stubs.h"
#include "torch_ext/common/transforms.h"
#include "torch_ext/dispatch/alias.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using Optional = std::optional<at::Tensor>;
using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

template <size_t kCount>
std::array<at::Tensor, kCount> Split(const at::Tensor& gates, const at::Tensor& state) {
  TORCH_CHECK(state.dim() == 2 && gates.sizes() == at::IntArrayRef({state.size(0), state.size(1) * int64_t{kCount}}),
              mydev::CurrentOpName(), "(): expected a 2-D state and ", kCount,
              " gates of its size side by side, but got sizes ", state.sizes(), " and ", gates.sizes());
  std::array<at::Tensor, kCount> parts;
  for (size_t i = 0; i < kCount; ++i) parts[i] = gates.narrow(1, i * state.size(1), state.size(1));
  return parts;
}

at::Tensor WithBias(AliasScope& scope, const at::Tensor& gates, const Optional& bias) {
  return IsPresent(bias) ? scope.Alias(gates).add(scope.Alias(*bias)) : scope.Alias(gates);
}

at::Tensor BiasGradient(AliasScope& scope, const at::Tensor& grad_gates, bool has_bias) {
  return has_bias ? scope.Adopt(grad_gates.sum(0)) : at::Tensor();
}

Triple LstmCell(const at::Tensor& input_gates, const at::Tensor& hidden_gates, const at::Tensor& cell,
                const Optional& input_bias, const Optional& hidden_bias) {
  AliasScope scope(cell.get_device());
  const at::Tensor gates = WithBias(scope, input_gates, input_bias).add(WithBias(scope, hidden_gates, hidden_bias));
  const auto [input, forget, candidate, output] = Split<4>(gates, cell);
  const at::Tensor next_cell = forget.sigmoid_().mul(scope.Alias(cell)).addcmul_(input.sigmoid_(), candidate.tanh_());
  const at::Tensor next_hidden = next_cell.tanh().mul_(output.sigmoid_());
  return {scope.Adopt(next_hidden), scope.Adopt(next_cell), scope.Adopt(gates)};
}

Triple LstmCellBackward(const Optional& grad_hidden, const Optional& grad_next_cell, const at::Tensor& cell,
                        const at::Tensor& next_cell, const at::Tensor& saved, bool has_bias) {
  if (!IsPresent(grad_hidden) && !IsPresent(grad_next_cell)) return {};
  AliasScope scope(cell.get_device());
  const auto [input, forget, candidate, output] = Split<4>(scope.Alias(saved), cell);
  const at::Tensor squashed = scope.Alias(next_cell).tanh();
  const at::Tensor from_hidden = IsPresent(grad_hidden) ? scope.Alias(*grad_hidden) : at::zeros_like(squashed);
  const at::Tensor grad = at::tanh_backward(from_hidden.mul(output), squashed);
  if (IsPresent(grad_next_cell)) grad.add_(scope.Alias(*grad_next_cell));
  const at::Tensor grad_gates = at::cat(
      {at::sigmoid_backward(grad.mul(candidate), input), at::sigmoid_backward(grad.mul(scope.Alias(cell)), forget),
       at::tanh_backward(grad.mul(input), candidate), at::sigmoid_backward(from_hidden.mul(squashed), output)},
      1);
  return {scope.Adopt(grad_gates), scope.Adopt(grad.mul(forget)), BiasGradient(scope, grad_gates, has_bias)};
}

std::tuple<at::Tensor, at::Tensor> GruCell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                           const at::Tensor& hidden, const Optional& input_bias,
                                           const Optional& hidden_bias) {
  AliasScope scope(hidden.get_device());
  const auto [input_reset, input_update, input_new] = Split<3>(WithBias(scope, input_gates, input_bias), hidden);
  const auto [hidden_reset, hidden_update, hidden_new] = Split<3>(WithBias(scope, hidden_gates, hidden_bias), hidden);
  const at::Tensor reset = input_reset.add(hidden_reset).sigmoid_();
  const at::Tensor update = input_update.add(hidden_update).sigmoid_();
  const at::Tensor candidate = input_new.addcmul(reset, hidden_new).tanh_();
  const at::Tensor difference = scope.Alias(hidden).sub(candidate);
  return {scope.Adopt(candidate.addcmul(update, difference)),
          scope.Adopt(at::cat({reset, update, candidate, difference, hidden_new}, 1))};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> GruCellBackward(const at::Tensor& grad_next,
                                                                                       const at::Tensor& saved,
                                                                                       bool has_bias) {
  AliasScope scope(saved.get_device());
  const at::Tensor grad = scope.Alias(grad_next);
  const auto [reset, update, candidate, difference, hidden_new] = Split<5>(scope.Alias(saved), grad);
  const at::Tensor grad_hidden = grad.mul(update);
  const at::Tensor grad_new = at::tanh_backward(grad.sub(grad_hidden), candidate);
  const at::Tensor grad_reset = at::sigmoid_backward(grad_new.mul(hidden_new), reset);
  const at::Tensor grad_update = at::sigmoid_backward(grad.mul(difference), update);
  const at::Tensor to_input = at::cat({grad_reset, grad_update, grad_new}, 1);
  const at::Tensor to_hidden = at::cat({grad_reset, grad_update, grad_new.mul(reset)}, 1);
  return {scope.Adopt(to_input), scope.Adopt(to_hidden), scope.Adopt(grad_hidden),
          BiasGradient(scope, to_input, has_bias), BiasGradient(scope, to_hidden, has_bias)};
}

bool AreAddressableFloats(at::TensorList tensors) {
  return std::ranges::none_of(tensors, IsTransformed) && std::ranges::all_of(tensors, IsAddressableFloat);
}

// As on the CPU, oneDNN runs a whole layer in one call. ATen's loop over the layers works on any device.
Triple Lstm(const at::Tensor& input, at::TensorList states, at::TensorList weights, bool has_biases, int64_t layers,
            double dropout, bool train, bool bidirectional, bool batch_first) {
  const at::native::lstm_fn by_layers = decltype(at::native::lstm_mkldnn_stub)::DEFAULT;
  if (by_layers == nullptr || !at::globalContext().userEnabledMkldnn() || !AreAddressableFloats(input) ||
      !AreAddressableFloats(states) || !AreAddressableFloats(weights) || states.size() != 2 ||
      states[0].sizes() != states[1].sizes() ||
      !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastPrivateUse1)) {
    return at::native::lstm(input, states, weights, has_biases, layers, dropout, train, bidirectional, batch_first);
  }
  at::Tensor output, hidden, cell;
  by_layers(output, hidden, cell, input, states, weights, has_biases, layers, dropout, train, bidirectional,
            batch_first);
  return {std::move(output), std::move(hidden), std::move(cell)};
}

}  // namespace

MYDEV_HOST_OPS(table) {
  table.Add("_thnn_fused_lstm_cell", &LstmCell);
  table.Add("_thnn_fused_lstm_cell_backward_impl", &LstmCellBackward);
  table.Add("_thnn_fused_gru_cell", &GruCell);
  table.Add("_thnn_fused_gru_cell_backward", &GruCellBackward);

  // Like the composite kernel that it replaces, it runs above autograd.
  static auto* const autograd =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::AutogradPrivateUse1, __FILE__, __LINE__);
  autograd->impl("lstm.input", &Lstm);
  table.Add("lstm.input", &Lstm, kNoScope);
}

}  // namespace torch_mydev::host
