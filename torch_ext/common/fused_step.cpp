#include "torch_ext/common/fused_step.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_like.h>

#include "torch_ext/bridge/layout.h"
#include "torch_ext/dispatch/fallback.h"

namespace torch_mydev {

StepCall::StepCall(const OpFacts& facts, torch::jit::Stack& stack)
    : schema_(facts.op.schema()), arguments_(&*(stack.end() - std::ssize(schema_.arguments()))) {
  for (size_t i = 0; arguments_[i].isTensorList(); ++i) {
    Tensors list = arguments_[i].toTensorVector();
    const std::string& name = schema_.arguments()[i].name();
    if (!NeedsList(name)) {
      TORCH_CHECK(list.empty(), facts.name, "(): these options do not use '", name, "'. Pass an empty list.");
      continue;
    }
    TORCH_CHECK(i == 0 || list.size() == lists_[0].size(), facts.name, "(): '", name, "' has ", list.size(),
                " tensors, but there are ", lists_[0].size(), " parameters. Pass one for each.");
    for (size_t position = 0; position < list.size(); ++position) {
      if (name == "state_steps") {
        TORCH_CHECK(list[position].numel() == 1, facts.name, "(): a tensor of 'state_steps' has shape ",
                    list[position].sizes(), ". Each must be one number.");
        list[position] = list[position].to(lists_[0][position].device(), at::kFloat);
      } else {
        Conform(list[position], i == 0 ? list[position] : lists_[0][position], facts.name, name);
      }
    }
    arguments_[i] = list;
    lists_.push_back(std::move(list));
  }
}

void StepCall::WriteBack() const {
  for (const auto& [original, copy] : replaced_) original.copy_(copy);
}

bool StepCall::NeedsList(std::string_view name) const {
  if (name == "max_exp_avg_sqs") return (*this)["amsgrad"].toBool();
  return name != "momentum_buffer_list" || (*this)["momentum"].toDouble() != 0;
}

void StepCall::Conform(at::Tensor& tensor, const at::Tensor& parameter, std::string_view op, std::string_view name) {
  TORCH_CHECK(tensor.sizes() == parameter.sizes(), op, "(): a tensor of '", name, "' has shape ", tensor.sizes(),
              ", but its parameter has ", parameter.sizes(), ". They must be equal.");
  if (tensor.is_non_overlapping_and_dense() && tensor.dtype() == parameter.dtype() &&
      HaveSameLayout(tensor, parameter)) {
    return;
  }
  at::Tensor copy = at::empty_like(parameter).copy_(tensor);
  // An expanded gradient can be read, but has no room for its unscaled values.
  if (name != "grads" || at::has_internal_overlap(tensor) != at::MemOverlap::Yes) replaced_.emplace_back(tensor, copy);
  tensor = std::move(copy);
}

void AddFusedStep(OpTable& table, const std::string& name, bool (*step)(const StepCall&)) {
  const auto kernel = [step](const OpFacts& facts, torch::jit::Stack& stack) {
    const StepCall call(facts, stack);
    if (step(call)) {
      torch::jit::drop(stack, facts.op.schema().arguments().size());
    } else {
      FallBack(facts, stack);
    }
    call.WriteBack();
  };
  for (const std::string& op : {name, name + ".tensor_lr"}) {
    if (OpTable::Exists(op)) table.Add(op, kernel);
  }
}

}  // namespace torch_mydev
