// Libraries assume that any device but the CPU has CUDA's dtypes. Where ATen's CPU kernel lacks one, the host engine
// computes in a wider dtype and converts the results back.
#include "torch_ext/dispatch/fallback.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev::host {
namespace {

constexpr DTypeSet kHalves{at::kHalf, at::kBFloat16};

BoxedFunction Widening(DTypeSet missing, at::ScalarType wide) {
  return [=](const OpFacts& facts, torch::jit::Stack& stack) {
    const size_t first = stack.size() - facts.op.schema().arguments().size();
    const at::ScalarType narrow = stack[first].toTensor().scalar_type();
    const auto convert = [&](at::ScalarType from, at::ScalarType to) {
      for (size_t i = first; missing.contains(narrow) && i < stack.size(); ++i) {
        c10::IValue& value = stack[i];
        if (value.isTensor() && value.toTensor().defined() && value.toTensor().scalar_type() == from) {
          value = value.toTensor().to(to);
        }
      }
    };
    convert(narrow, wide);
    FallBack(facts, stack);
    convert(wide, narrow);
  };
}

}  // namespace

MYDEV_HOST_OPS(table) {
  table.Add("histc", Widening(kIntegers, at::kDouble));
  for (const char* name :
       {"avg_pool3d", "avg_pool3d_backward", "_upsample_bilinear2d_aa", "_upsample_bilinear2d_aa_backward",
        "_upsample_bicubic2d_aa", "_upsample_bicubic2d_aa_backward", "multi_margin_loss", "multi_margin_loss_backward",
        "multilabel_margin_loss_forward", "multilabel_margin_loss_backward", "round.decimals"}) {
    table.Add(name, Widening(kHalves, at::kFloat));
  }
}

}  // namespace torch_mydev::host
