// Libraries assume that any device but the CPU has CUDA's dtypes. Where ATen's CPU kernel lacks one, the host engine
// computes in a wider dtype and converts the results back.
#include "torch_ext/dispatch/fallback.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev::host {
namespace {

constexpr DTypeSet kHalves{at::kHalf, at::kBFloat16};

class WideningKernel final : public c10::OperatorKernel {
 public:
  WideningKernel(std::string_view name, DTypeSet missing, at::ScalarType wide)
      : facts_(torch_mydev::internal::FindOp(name)), missing_(missing), wide_(wide) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    const size_t first = stack->size() - op.schema().arguments().size();
    const OpScope scope(facts_, c10::ArrayRef(*stack).slice(first));
    const at::ScalarType narrow = (*stack)[first].toTensor().scalar_type();
    const auto convert = [&](at::ScalarType from, at::ScalarType to) {
      for (size_t i = first; missing_.contains(narrow) && i < stack->size(); ++i) {
        c10::IValue& value = (*stack)[i];
        if (value.isTensor() && value.toTensor().defined() && value.toTensor().scalar_type() == from) {
          value = value.toTensor().to(to);
        }
      }
    };
    convert(narrow, wide_);
    RunOnCpu(facts_, scope.device(), "", *stack);
    convert(wide_, narrow);
  }

 private:
  OpFacts facts_;
  DTypeSet missing_;
  at::ScalarType wide_;
};

void AddWidening(OpTable& table, const std::string& name, DTypeSet missing, at::ScalarType wide) {
  table.AddBare(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<WideningKernel>(name, missing, wide)));
}

}  // namespace

MYDEV_HOST_OPS(table) {
  AddWidening(table, "histc", kIntegers, at::kDouble);
  for (const char* name :
       {"avg_pool3d", "avg_pool3d_backward", "_upsample_bilinear2d_aa", "_upsample_bilinear2d_aa_backward",
        "_upsample_bicubic2d_aa", "_upsample_bicubic2d_aa_backward", "multi_margin_loss", "multi_margin_loss_backward",
        "multilabel_margin_loss_forward", "multilabel_margin_loss_backward", "round.decimals"}) {
    AddWidening(table, name, kHalves, at::kFloat);
  }
}

}  // namespace torch_mydev::host
