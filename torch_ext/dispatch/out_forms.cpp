#include "torch_ext/dispatch/out_forms.h"

#include <vector>

#include "torch_ext/dispatch/portable.h"

namespace torch_mydev {

void AddOutByCopy(OpTable& table, const std::string& name, const std::string& out_name) {
  AddBoxed(table, out_name, [functional = internal::FindOp(name)](const OpFacts& facts, torch::jit::Stack& stack) {
    const c10::FunctionSchema& schema = facts.op.schema();
    const OpScope scope(facts, torch::jit::last(stack, schema.arguments().size()));
    const std::vector<c10::IValue> outputs = torch::jit::pop(stack, schema.returns().size());
    functional.callBoxed(stack);
    for (size_t i = 0; i < outputs.size(); ++i) {
      c10::IValue& slot = torch::jit::peek(stack, i, outputs.size());
      const at::Tensor& result = slot.toTensor();
      const at::Tensor& out = outputs[i].toTensor();
      const bool resized = out.sizes() != result.sizes();
      PrepareOut(out, result.sizes(), result.scalar_type());
      if (resized && result.is_non_overlapping_and_dense()) out.as_strided_(result.sizes(), result.strides());
      out.copy_(result);
      slot = out;
    }
  });
}

}  // namespace torch_mydev
