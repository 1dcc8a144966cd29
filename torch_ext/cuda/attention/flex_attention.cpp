// The ops that compiled flex_attention calls on the CUDA engine. See python/torch_mydev/compile/flex.
#include <ATen/ops/empty_like.h>

#include <limits>
#include <vector>

#include "csrc/cuda/attention/attention.h"
#include "torch_ext/cuda/gemm/matmul.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

// Both ops' first arguments.
struct FlexCall {
  explicit FlexCall(c10::ArrayRef<c10::IValue> arguments)
      : query(arguments[0].toTensor()),
        key(arguments[1].toTensor()),
        value(arguments[2].toTensor()),
        blocks(arguments[3].toTensor()),
        block_size(arguments[4].toIntVector()),
        scale(arguments[5].toDouble()),
        source(arguments[6].toStringView()),
        tensors(arguments[7].toTensorVector()),
        numbers(arguments[8].toIntVector()) {
    TORCH_CHECK(
        query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && key.size(0) == query.size(0) &&
            key.sizes().slice(0, 3) == value.sizes().slice(0, 3) && key.size(3) == query.size(3) &&
            key.dtype() == query.dtype() && value.dtype() == query.dtype(),
        "flex_attention(): key must have the heads and length of value, and the batch, width and dtype of query");
  }

  bool IsEmpty() const { return query.numel() == 0 || key.numel() == 0 || value.numel() == 0; }

  mydev::cuda::AttentionProblem With(const at::Tensor& out, const at::Tensor& log_sum_exp) const {
    const auto covers = [&](int dim, int64_t length) { return blocks.size(dim) * block_size.at(dim - 2) >= length; };
    const auto repeats = [&](int dim) { return blocks.size(dim) == 1 || blocks.size(dim) == query.size(dim); };
    TORCH_CHECK(blocks.dim() == 4 && blocks.scalar_type() == at::kByte && repeats(0) && repeats(1) &&
                    covers(2, query.size(2)) && covers(3, key.size(2)),
                "flex_attention(): block_mask does not cover the queries and keys. Create it for their lengths.");
    mydev::cuda::FlexMods mods = {source, In(blocks), block_size[0], block_size[1], {}, numbers};
    for (const at::Tensor& tensor : tensors) mods.tensors.push_back(In(tensor));
    return {.query = In(query),
            .key = In(key),
            .value = In(value),
            .scale = scale,
            .out = In(out),
            .log_sum_exp = In(log_sum_exp),
            .flex = std::move(mods),
            .allow_tf32 = AllowsTf32()};
  }

  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor blocks;
  std::vector<int64_t> block_size;
  double scale;
  std::string_view source;
  std::vector<at::Tensor> tensors;
  std::vector<int64_t> numbers;
};

void FlexForward(const OpFacts& facts, torch::jit::Stack& stack) {
  const torch::jit::Stack arguments = torch::jit::pop(stack, facts.op.schema().arguments().size());
  const FlexCall call(arguments);
  const at::Tensor& query = call.query;
  const int64_t width = call.value.size(3);
  const at::Tensor out = width == query.size(3) ? at::empty_like(query)
                                                : query.new_empty({query.size(0), query.size(1), query.size(2), width});
  const at::Tensor log_sum_exp = NewTensor(query.sizes().slice(0, 3), at::kFloat);
  if (call.IsEmpty()) {
    out.zero_();
    log_sum_exp.fill_(-std::numeric_limits<float>::infinity());
  } else {
    Check(mydev::cuda::Attention(call.With(out, log_sum_exp), {}, OpStream()));
  }
  torch::jit::push(stack, out, log_sum_exp);
}

// The mods find the sums for captured tensors' gradients after those tensors.
void FlexBackward(const OpFacts& facts, torch::jit::Stack& stack) {
  const torch::jit::Stack arguments = torch::jit::pop(stack, facts.op.schema().arguments().size());
  FlexCall call(arguments);
  std::vector<at::Tensor> gradients = {at::empty_like(call.query), at::empty_like(call.key),
                                       at::empty_like(call.value)};
  for (const int64_t wanted : arguments[13].toIntVector()) {
    const at::Tensor captured = call.tensors.at(wanted);
    gradients.push_back(captured.new_zeros(captured.sizes(), c10::promoteTypes(captured.scalar_type(), at::kFloat)));
    call.tensors.push_back(gradients.back());
  }
  if (call.IsEmpty()) {
    for (const at::Tensor& gradient : gradients) gradient.zero_();
  } else {
    mydev::cuda::AttentionProblem problem = call.With(arguments[9].toTensor(), arguments[10].toTensor());
    problem.flex->grad_log_sum_exp = In(arguments[12].toOptional<at::Tensor>());
    Check(mydev::cuda::AttentionBackward(Out(gradients[0]), Out(gradients[1]), Out(gradients[2]),
                                         In(arguments[11].toTensor()), problem, OpStream()));
  }
  torch::jit::push(stack, std::move(gradients));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  const std::string shared =
      "Tensor query, Tensor key, Tensor value, Tensor blocks, SymInt[] block_size, float scale, str source, Tensor[] "
      "tensors, SymInt[] numbers";
  library.def(("_flex_attention(" + shared + ") -> (Tensor, Tensor)").c_str());
  library.def(("_flex_attention_backward(" + shared +
               ", Tensor out, Tensor log_sum_exp, Tensor grad_out, Tensor? grad_log_sum_exp, int[] wanted) -> Tensor[]")
                  .c_str());
}

MYDEV_CUDA_OPS(table) {
  table.Add("mydev::_flex_attention", BoxedFunction(&FlexForward));
  table.Add("mydev::_flex_attention_backward", BoxedFunction(&FlexBackward));
}

}  // namespace torch_mydev
