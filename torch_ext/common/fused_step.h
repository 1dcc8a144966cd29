// What both engines do around a fused optimizer step.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {

// The arguments of a fused step, by name. Kernels, the CPU's too, walk all tensors of a parameter as flat arrays of one
// dtype, so one that is laid out otherwise is replaced by a copy until WriteBack.
class StepCall {
 public:
  using Tensors = std::vector<at::Tensor>;

  StepCall(const OpFacts& facts, torch::jit::Stack& stack);

  const c10::IValue& operator[](std::string_view name) const {
    return arguments_[*schema_.argumentIndexWithName(name)];
  }
  // Those that the options need, in the schema's order.
  const std::vector<Tensors>& lists() const { return lists_; }

  void WriteBack() const;

 private:
  bool NeedsList(std::string_view name) const;
  void Conform(at::Tensor& tensor, const at::Tensor& parameter, std::string_view op, std::string_view name);

  const c10::FunctionSchema& schema_;
  c10::IValue* arguments_;
  std::vector<Tensors> lists_;
  std::vector<std::pair<at::Tensor, at::Tensor>> replaced_;
};

// Adds both overloads of `name`. `step` returns false to leave a call to the fallback.
void AddFusedStep(OpTable& table, const std::string& name, bool (*step)(const StepCall&));

}  // namespace torch_mydev
