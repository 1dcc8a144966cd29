#include "torch_ext/common/packed_attention.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

// The ops share most arguments, and gain some with each release of PyTorch, so they are taken by name.
class FlashArguments {
 public:
  FlashArguments(const OpFacts& facts, torch::jit::Stack& stack)
      : facts_(facts), values_(torch::jit::pop(stack, facts.op.schema().arguments().size())) {}

  c10::IValue operator[](std::string_view name) const {
    const std::optional<int> index = facts_.op.schema().argumentIndexWithName(name);
    return index ? values_[*index] : c10::IValue();
  }

  std::optional<at::Tensor> Optional(std::string_view name) const {
    const c10::IValue value = (*this)[name];
    return value.isTensor() && value.toTensor().defined() ? std::optional(value.toTensor()) : std::nullopt;
  }

  template <class... Parts>
  void Require(bool condition, const Parts&... message) const {
    TORCH_CHECK(condition, facts_.name, "(): ", message...);
  }

  // The op's tensors are [batch, length, heads, width], and packed ones have no batch.
  at::Tensor Heads(std::string_view name, int64_t rank) const {
    const std::optional<at::Tensor> tensor = Optional(name);
    Require(tensor && tensor->dim() == rank && tensor->dtype() == (*this)["query"].toTensor().dtype(), "'", name,
            "' must have the dtype of query, and be ", rank == 3 ? "[tokens" : "[batch or pages, length",
            ", heads, width]");
    return AsHeads(*tensor);
  }

  std::optional<at::Tensor> Indices(std::string_view name, int64_t rank, int64_t length) const {
    const std::optional<at::Tensor> tensor = Optional(name);
    if (!tensor) return std::nullopt;
    Require(tensor->scalar_type() == at::kInt, "'", name, "' must have dtype int32");
    Require(tensor->dim() == rank && tensor->size(0) == length, "'", name, "' must be ", rank, "-dimensional, with ",
            length, " entries, but has the shape ", tensor->sizes());
    return tensor->contiguous();
  }

  static at::Tensor AsHeads(const at::Tensor& tensor) {
    return (tensor.dim() == 3 ? tensor.unsqueeze(0) : tensor).transpose(1, 2);
  }

 private:
  const OpFacts& facts_;
  torch::jit::Stack values_;
};

void ReadSequences(const FlashArguments& arguments, PackedAttention& call) {
  const std::optional<at::Tensor> starts = arguments.Optional("cum_seq_q");
  call.sequences = starts ? std::max<int64_t>(starts->numel() - 1, 0) : call.query.size(0);
  call.query_starts = arguments.Indices("cum_seq_q", 1, call.sequences + 1);
  call.used_keys = arguments.Indices("seqused_k", 1, call.sequences);
  call.pages = arguments.Indices("block_table", 2, call.sequences);
  if (call.pages) {
    arguments.Require(call.used_keys.has_value(), "'block_table' needs 'seqused_k'");
  } else {
    call.key_starts = arguments.Indices("cum_seq_k", 1, call.sequences + 1);
    arguments.Require(call.key_starts.has_value() == starts.has_value(),
                      "pass both cum_seq_q and cum_seq_k, or neither");
    arguments.Require(call.key.size(0) == call.query.size(0), "query and key must have one batch size");
  }
  call.max_queries = call.query.size(2);
  call.max_keys = call.key.size(2) * (call.pages ? call.pages->size(1) : 1);
  if (!starts) return;
  // At least one, so that a sequence that is too long is still found.
  call.max_queries = std::min(call.max_queries, std::max<int64_t>(arguments["max_q"].toInt(), 1));
  call.max_keys = std::min(call.max_keys, std::max<int64_t>(arguments["max_k"].toInt(), 1));
}

PackedAttention ReadPackedCall(const FlashArguments& arguments) {
  const int64_t rank = arguments.Optional("cum_seq_q") ? 3 : 4;
  const int64_t key_rank = arguments.Optional("block_table") ? 4 : rank;
  PackedAttention call{arguments.Heads("query", rank), arguments.Heads("key", key_rank),
                       arguments.Heads("value", key_rank)};
  arguments.Require(DTypeSet{at::kHalf, at::kBFloat16, at::kFloat}.contains(call.query.scalar_type()),
                    "the dtype must be float16, bfloat16 or float32");
  arguments.Require(call.key.sizes() == call.value.sizes() && call.key.size(3) == call.query.size(3) &&
                        call.key.size(1) > 0 && call.query.size(1) % call.key.size(1) == 0,
                    "key and value must have one shape, with the width of query and a divisor of its heads");
  arguments.Require(
      arguments["dropout_p"].toDouble() == 0 && !arguments.Optional("alibi_slopes") &&
          !arguments["return_debug_mask"].toOptional<bool>().value_or(false),
      "dropout_p, alibi_slopes and return_debug_mask are not supported. Use scaled_dot_product_attention.");
  ReadSequences(arguments, call);
  const auto reach = [&](std::string_view name) {
    const int64_t size = arguments[name].toOptional<int64_t>().value_or(-1);
    const int64_t all = std::max(call.max_queries, call.max_keys);
    return size < 0 ? all : std::min(size, all);
  };
  call.left = reach("window_size_left");
  call.right = arguments["is_causal"].toBool() ? 0 : reach("window_size_right");
  call.scale = arguments["scale"].toOptional<double>().value_or(1 / std::sqrt(call.query.size(3)));
  call.may_split = arguments["num_splits"].toOptional<int64_t>() != 1;
  return call;
}

bool HasWork(const PackedAttention& call) {
  return call.sequences > 0 && call.max_keys > 0 && call.query.numel() > 0 && call.key.numel() > 0;
}

void FlashForward(void (*forward)(const PackedAttention&), const FlashArguments& arguments,
                  torch::jit::Stack& results) {
  PackedAttention call = ReadPackedCall(arguments);
  const at::Tensor query = arguments["query"].toTensor();
  const std::optional<at::Tensor> target = arguments.Optional("out");
  arguments.Require(!target || (target->sizes() == query.sizes() && target->dtype() == query.dtype()),
                    "'out' must have the shape and dtype of query");
  // Tokens that belong to no sequence get zeros.
  const at::Tensor out = at::zeros_like(query);
  call.out = FlashArguments::AsHeads(out);
  call.log_sum_exp =
      NewTensor(call.query.sizes().slice(0, 3), at::kFloat).fill_(-std::numeric_limits<float>::infinity());
  if (HasWork(call)) forward(call);
  const at::Tensor log_sum_exp = query.dim() == 3 ? call.log_sum_exp.squeeze(0) : call.log_sum_exp;
  if (target) {
    target->copy_(out);
    return torch::jit::push(results, log_sum_exp);
  }
  torch::jit::push(results, out, log_sum_exp, NewTensor({2}, at::kUInt64), NewTensor({}, at::kUInt64),
                   query.new_empty({0}));
}

void FlashBackward(void (*backward)(const PackedAttention&, const PackedGradients&), const FlashArguments& arguments,
                   torch::jit::Stack& results) {
  PackedAttention call = ReadPackedCall(arguments);
  const int64_t rank = call.query_starts ? 3 : 4;
  const at::Tensor grad_out = arguments.Heads("grad_out", rank);
  const at::Tensor log_sum_exp = arguments["logsumexp"].toTensor();
  call.out = arguments.Heads("out", rank);
  call.log_sum_exp = rank == 3 ? log_sum_exp.unsqueeze(0) : log_sum_exp;
  arguments.Require(grad_out.sizes() == call.query.sizes() && call.out.sizes() == call.query.sizes() &&
                        call.log_sum_exp.sizes() == call.query.sizes().slice(0, 3) &&
                        log_sum_exp.scalar_type() == at::kFloat,
                    "grad_out, out and logsumexp must match the results of the forward op");
  const auto gradient = [&](std::string_view name) {
    return FlashArguments::AsHeads(results.emplace_back(at::zeros_like(arguments[name].toTensor())).toTensor());
  };
  const PackedGradients gradients{grad_out, gradient("query"), gradient("key"), gradient("value")};
  if (HasWork(call)) backward(call, gradients);
}

}  // namespace

void AddPackedAttention(OpTable& table, void (*forward)(const PackedAttention&),
                        void (*backward)(const PackedAttention&, const PackedGradients&)) {
  const auto add = [&](const std::string& name, auto run, auto pass) {
    if (!OpTable::Exists(name)) return;
    table.Add(name, BoxedFunction([=](const OpFacts& facts, torch::jit::Stack& stack) {
                // The fallback records the call, so that each replay reads the lengths anew.
                if (internal::IsHostCapturing()) return FallBack(facts, stack);
                const at::AutoDispatchBelowADInplaceOrView below_autograd;
                run(pass, FlashArguments(facts, stack), stack);
              }));
  };
  add("_flash_attention_forward", &FlashForward, forward);
  add("_flash_attention_forward_no_dropout_inplace", &FlashForward, forward);
  add("_flash_attention_backward", &FlashBackward, backward);
}

}  // namespace torch_mydev
