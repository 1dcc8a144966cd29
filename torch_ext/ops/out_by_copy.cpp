#include "torch_ext/ops/out_by_copy.h"

#include <memory>
#include <vector>

#include "torch_ext/ops/structured.h"

namespace torch_mydev {
namespace {

class OutByCopy final : public c10::OperatorKernel {
 public:
  OutByCopy(const c10::OperatorHandle& functional, const c10::OperatorHandle& out)
      : functional_(functional), facts_(out) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    const OpScope scope(facts_, torch::jit::last(*stack, op.schema().arguments().size()));
    const std::vector<c10::IValue> outputs = torch::jit::pop(*stack, op.schema().returns().size());
    functional_.callBoxed(stack);
    for (size_t i = 0; i < outputs.size(); ++i) {
      c10::IValue& slot = torch::jit::peek(*stack, i, outputs.size());
      const at::Tensor& result = slot.toTensor();
      const at::Tensor& out = outputs[i].toTensor();
      const bool resized = out.sizes() != result.sizes();
      PrepareOut(out, result.sizes(), result.scalar_type());
      if (resized) out.as_strided_(result.sizes(), result.strides());
      out.copy_(result);
      slot = out;
    }
  }

 private:
  c10::OperatorHandle functional_;
  OpFacts facts_;
};

}  // namespace

void AddOutByCopy(OpTable& table, const std::string& name, const std::string& out_name) {
  table.AddBare(out_name, torch::CppFunction::makeFromBoxedFunctor(
                              std::make_unique<OutByCopy>(internal::FindOp(name), internal::FindOp(out_name))));
}

}  // namespace torch_mydev
