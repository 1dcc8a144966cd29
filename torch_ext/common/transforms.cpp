#include "torch_ext/common/transforms.h"

#include <ATen/Context.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable_backward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>

#include <cmath>
#include <limits>

#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/boxed.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

using torch::jit::Stack;

bool HasTangent(const at::Tensor& tensor) { return tensor.defined() && tensor._fw_grad(/*level=*/0).defined(); }

// The arguments of a boxed call, taken off the stack.
class NamedArguments {
 public:
  NamedArguments(const c10::OperatorHandle& op, Stack& stack)
      : schema_(op.schema()), values_(torch::jit::pop(stack, schema_.arguments().size())) {}

  // None if the op has no such argument.
  c10::IValue operator[](const char* name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    return index ? values_[*index] : c10::IValue();
  }
  at::Tensor Tensor(const char* name) const { return (*this)[name].toOptional<at::Tensor>().value_or(at::Tensor()); }

 private:
  const c10::FunctionSchema& schema_;
  Stack values_;
};

at::Tensor BiasedGates(const NamedArguments& call, const char* gates, const char* bias) {
  return call.Tensor(bias).defined() ? call.Tensor(gates).add(call.Tensor(bias)) : call.Tensor(gates);
}

// The last result of a cell is for the fused backward alone.
void PlainLstmCell(const c10::OperatorHandle& op, Stack* stack) {
  const NamedArguments call(op, *stack);
  const at::Tensor gates =
      BiasedGates(call, "input_gates", "input_bias").add(BiasedGates(call, "hidden_gates", "hidden_bias"));
  const std::vector<at::Tensor> gate = gates.chunk(4, 1);
  const at::Tensor cell = gate[1].sigmoid().mul(call.Tensor("cx")).add(gate[0].sigmoid().mul(gate[2].tanh()));
  torch::jit::push(*stack, gate[3].sigmoid().mul(cell.tanh()), cell, gates);
}

void PlainGruCell(const c10::OperatorHandle& op, Stack* stack) {
  const NamedArguments call(op, *stack);
  const std::vector<at::Tensor> input = BiasedGates(call, "input_gates", "input_bias").chunk(3, 1);
  const std::vector<at::Tensor> hidden = BiasedGates(call, "hidden_gates", "hidden_bias").chunk(3, 1);
  const at::Tensor reset = input[0].add(hidden[0]).sigmoid();
  const at::Tensor update = input[1].add(hidden[1]).sigmoid();
  const at::Tensor candidate = input[2].add(reset.mul(hidden[2])).tanh();
  const at::Tensor difference = call.Tensor("hx").sub(candidate);
  torch::jit::push(*stack, candidate.add(update.mul(difference)),
                   at::cat({reset, update, candidate, difference, hidden[2]}, 1));
}

void Composite(const c10::OperatorHandle& op, Stack& stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
}

// Which weights the fused kernel's dropout kept. The gradient of the values, given rows of an identity, is those
// weights.
at::Tensor KeptWeights(const NamedArguments& call) {
  const at::NoGradGuard no_grad;
  const at::Tensor out = call.Tensor("out");
  const at::Tensor key = call.Tensor("key");
  const int64_t queries = out.size(2);
  const int64_t width = out.size(3);
  const int64_t group = out.size(1) / key.size(1);
  const at::Tensor kept = out.new_empty({out.size(0), out.size(1), queries, key.size(2)}, at::kBool);
  // The heads of a group add to one gradient, so they take turns.
  for (int64_t head = 0; head < group; ++head) {
    for (int64_t first = 0; first < queries; first += width) {
      const auto rows = [&](const at::Tensor& all) {
        return all.slice(1, head, {}, group).slice(2, first, first + width);
      };
      const at::Tensor picks = out.new_zeros(out.sizes());
      rows(picks).diagonal(0, 2, 3).fill_(1);
      const auto gradients = at::_scaled_dot_product_fused_attention_overrideable_backward(
          picks, call.Tensor("query"), key, call.Tensor("value"), call.Tensor("attn_bias"), {true, true, true, false},
          out, call.Tensor("logsumexp"), {}, {}, queries, key.size(2), call["dropout_p"].toDouble(),
          call["is_causal"].toBool(), call.Tensor("philox_seed"), call.Tensor("philox_offset"),
          call["scale"].toOptional<double>());
      rows(kept).copy_(std::get<2>(gradients).mT().slice(2, 0, queries - first).ne(0));
    }
  }
  return kept;
}

void PlainAttentionBackward(const c10::OperatorHandle& op, Stack& stack) {
  const NamedArguments call(op, stack);
  const at::ScalarType type = call.Tensor("query").scalar_type();
  const at::ScalarType wide = at::toOpMathType(type);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const at::Tensor grad = call.Tensor("grad_out").to(wide);
  const at::Tensor query = call.Tensor("query").to(wide);
  const int64_t group = query.size(1) / call.Tensor("key").size(1);
  const at::Tensor key = call.Tensor("key").to(wide).repeat_interleave(group, 1);
  const at::Tensor value = call.Tensor("value").to(wide).repeat_interleave(group, 1);
  const double scale = call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(3)));

  at::Tensor scores = query.matmul(key.mT()).mul(scale);
  for (const char* bias : {"attn_mask", "attn_bias"}) {
    if (call.Tensor(bias).defined()) scores = scores.add(call.Tensor(bias));
  }
  if (call["is_causal"].toBool()) {
    scores = scores.masked_fill(at::ones_like(scores, at::kBool).triu(1), -std::numeric_limits<double>::infinity());
  }
  const at::Tensor weights = at::_safe_softmax(scores, -1);
  at::Tensor used = weights;
  if (const double dropout = call["dropout_p"].toDouble(); dropout > 0) {
    used = weights.mul(KeptWeights(call)).mul(dropout < 1 ? 1 / (1 - dropout) : 0);
  }
  const at::Tensor through = used.mul(grad.matmul(value.mT()));
  const at::Tensor grad_scores = through.sub(weights.mul(through.sum(-1, /*keepdim=*/true))).mul(scale);
  const auto ungrouped = [&](const at::Tensor& tensor) { return tensor.unflatten(1, {-1, group}).sum(2).to(type); };
  torch::jit::push(stack, grad_scores.matmul(key).to(type), ungrouped(grad_scores.mT().matmul(query)),
                   ungrouped(used.mT().matmul(grad)));
  if (op.schema().returns().size() > 3) stack.emplace_back(at::Tensor());
}

bool IsDifferentiatedAgain(const at::Tensor& tensor) {
  return at::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
}

template <bool (*kApplies)(const at::Tensor&), void (*kPlain)(const c10::OperatorHandle&, Stack&)>
void PlainOrFused(const c10::OperatorHandle& op, Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  bool applies = false;
  ForEachTensor(arguments, [&](const at::Tensor& tensor) { applies = applies || kApplies(tensor); });
  if (applies && arguments[0].toTensor().defined()) return kPlain(op, *stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
}

template <auto kApplies, auto kPlain>
void AddPlainForm(const char* name) {
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::AutogradPrivateUse1, __FILE__, __LINE__);
  library->impl(name, torch::CppFunction::makeFromBoxedFunction<&PlainOrFused<kApplies, kPlain>>());
}

}  // namespace

bool IsTransformed(const at::Tensor& tensor) { return at::isTensorSubclassLike(tensor) || HasTangent(tensor); }

bool NeedsPlainAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask) {
  if (!at::globalContext().userEnabledMathSDP()) return false;
  // Export asks for ops that any device can run by turning off the CPU's libraries, this one among them.
  if (!at::globalContext().userEnabledNNPACK() && at::isTensorSubclassLike(query)) return true;
  const auto is_wrapped = [](const at::Tensor& tensor) {
    return tensor.key_set().has_any(c10::functorch_transforms_ks) || HasTangent(tensor);
  };
  return is_wrapped(query) || is_wrapped(key) || is_wrapped(value) || (IsPresent(mask) && is_wrapped(*mask));
}

MYDEV_COMMON_OPS(table) {
  // Export decomposes an op that has a composite kernel, and ATen has none for the cells.
  static auto* const composites =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CompositeImplicitAutograd, __FILE__, __LINE__);
  composites->impl("_thnn_fused_lstm_cell", torch::CppFunction::makeFromBoxedFunction<&PlainLstmCell>());
  composites->impl("_thnn_fused_gru_cell", torch::CppFunction::makeFromBoxedFunction<&PlainGruCell>());
  AddPlainForm<&IsTransformed, &Composite>("_thnn_fused_lstm_cell");
  AddPlainForm<&IsTransformed, &Composite>("_thnn_fused_gru_cell");
  AddPlainForm<&IsDifferentiatedAgain, &PlainAttentionBackward>(
      mydev::GetEngine().traits().host_memory ? "_scaled_dot_product_flash_attention_for_cpu_backward"
                                              : "_scaled_dot_product_fused_attention_overrideable_backward");
}

MYDEV_CUDA_OPS(table) { AddPlainForm<&IsTransformed, &Composite>("_fused_rms_norm"); }

}  // namespace torch_mydev
