#include "csrc/cuda/loss/nll_loss.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/nll_loss_backward_meta.h>
#include <ATen/ops/nll_loss_forward_meta.h>

#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;

// As the launchers want them: [batch, classes, positions...] with the classes last.
at::Tensor ClassesLast(const at::Tensor& scores) { return scores.dim() <= 2 ? scores : scores.movedim(1, -1); }

cuda::NllTarget TargetOf(const at::Tensor& self, const at::Tensor& target, OptionalTensor weight, int64_t ignored) {
  RequireDType(self.scalar_type(), kFloats);
  TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
              "expected target dtype to be Long or Byte, but got ", target.scalar_type());
  const bool weighted = IsPresent(weight);
  TORCH_CHECK(!weighted || weight->scalar_type() == self.scalar_type(), "expected scalar type ", self.scalar_type(),
              " but found ", weight->scalar_type());
  return {In(self.dim() == 1 ? target.reshape({}) : target),
          weighted ? std::optional(In(weight->flatten())) : std::nullopt, ignored};
}

void Forward(const at::Tensor& self, const at::Tensor& target, OptionalTensor weight, int64_t reduction,
             int64_t ignored, const at::Tensor& out, const at::Tensor& total_weight) {
  const cuda::NllTarget targets = TargetOf(self, target, weight, ignored);
  const mydev::Tensor scores = In(ClassesLast(self));
  if (reduction == at::Reduction::None && self.dim() > 1) {
    total_weight.zero_();
    return Check(cuda::NllLosses(scores, targets, Out(out), OpStream()));
  }
  Check(cuda::NllLoss(scores, targets, reduction == at::Reduction::Mean, Out(out), Out(total_weight), OpStream()));
}

void Backward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target, OptionalTensor weight,
              int64_t reduction, int64_t ignored, const at::Tensor& total_weight, const at::Tensor& grad_input) {
  const bool for_each_target = reduction == at::Reduction::None && self.dim() > 1;
  Check(cuda::NllLossBackward(
      In(for_each_target ? grad.expand(target.sizes()) : grad.reshape({})), TargetOf(self, target, weight, ignored),
      reduction == at::Reduction::Mean ? std::optional(In(total_weight.reshape({}))) : std::nullopt,
      Out(ClassesLast(grad_input)), OpStream()));
}

void CheckImages(const at::Tensor& self, const at::Tensor& target, OptionalTensor weight) {
  TORCH_CHECK(target.dim() == 3,
              "only batches of spatial targets supported (3D tensors) but got targets of dimension: ", target.dim());
  TORCH_CHECK(self.dim() == 4,
              "only batches of spatial inputs supported (4D tensors), but got input of dimension: ", self.dim());
  TORCH_CHECK(!weight || !weight->defined() || weight->numel() == self.size(1),
              "weight tensor should be defined either for all or no classes");
  TORCH_CHECK(target.size(0) == self.size(0) && target.sizes().slice(1) == self.sizes().slice(2),
              "size mismatch (got input: ", self.sizes(), " , target: ", target.sizes());
}

TensorPair Forward2d(const at::Tensor& self, const at::Tensor& target, OptionalTensor weight, int64_t reduction,
                     int64_t ignored) {
  CheckImages(self, target, weight);
  const at::Tensor out =
      NewTensor(reduction == at::Reduction::None ? target.sizes() : at::IntArrayRef(), self.scalar_type());
  const at::Tensor total_weight = NewTensor({}, self.scalar_type());
  Forward(self, target, weight, reduction, ignored, out, total_weight);
  return {out, total_weight};
}

at::Tensor Backward2d(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target, OptionalTensor weight,
                      int64_t reduction, int64_t ignored, const at::Tensor& total_weight) {
  CheckImages(self, target, weight);
  at::Tensor grad_input = NewTensor(self.sizes(), self.scalar_type(), self.suggest_memory_format());
  Backward(grad, self, target, weight, reduction, ignored, total_weight, grad_input);
  return grad_input;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddStructured<at::meta::structured_nll_loss_forward, 2>(
      table, "nll_loss_forward", "output", [](const Prepared& prepared, const auto&... arguments) {
        Forward(arguments..., prepared.output(0), prepared.output(1));
      });
  AddStructured<at::meta::structured_nll_loss_backward>(
      table, "nll_loss_backward", "grad_input",
      [](const Prepared& prepared, const auto&... arguments) { Backward(arguments..., prepared.output()); });
  table.Add("nll_loss2d_forward", "output", &Forward2d);
  table.Add("nll_loss2d_backward", "grad_input", &Backward2d);
}

}  // namespace torch_mydev
