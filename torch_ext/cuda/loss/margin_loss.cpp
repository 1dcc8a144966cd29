// The multi-class hinge losses. Gathering the targets' scores checks their range.
#include <ATen/OpMathType.h>
#include <ATen/core/Reduction.h>

#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;

// The input as [samples, classes] in its compute type, and the way from the samples' losses to the result and back.
struct Samples {
  Samples(const at::Tensor& self, const at::Tensor& target, int64_t reduction) : self(self), reduction(reduction) {
    RequireDType(self.scalar_type(), kFloats);
    TORCH_CHECK(target.scalar_type() == at::kLong, "expected scalar type Long but found ", target.scalar_type());
    scores = (self.dim() == 2 ? self : self.reshape({1, self.numel()})).to(at::toOpMathType(self.scalar_type()));
  }

  at::Tensor Loss(const at::Tensor& sums, at::IntArrayRef unreduced_sizes) const {
    const at::Tensor losses = reduction == at::Reduction::None ? sums.view(unreduced_sizes) : sums.sum();
    return losses.div(Divisor()).to(self.scalar_type());
  }
  at::Tensor Gradient(const at::Tensor& of_sums, const at::Tensor& grad) const {
    return of_sums.mul(grad.reshape({grad.numel(), 1}))
        .div_(Divisor())
        .to(self.scalar_type())
        .contiguous()
        .view(self.sizes());
  }
  int64_t Divisor() const { return reduction == at::Reduction::Mean ? scores.numel() : scores.size(1); }

  const at::Tensor& self;
  int64_t reduction;
  at::Tensor scores;
};

void CheckSingleLabel(const at::Tensor& self, const at::Tensor& target, const at::Scalar& p, OptionalTensor weight) {
  TORCH_CHECK(p.toInt() == 1 || p.toInt() == 2, "only p == 1 and p == 2 supported");
  int64_t samples = 0;
  int64_t classes = 0;
  at::native::multi_margin_loss_shape_check(samples, classes, self.dim(), self, target, weight);
}

// By how much each other class comes within the margin of the target.
at::Tensor Excess(const at::Tensor& scores, const at::Tensor& labels, const at::Scalar& margin) {
  return scores.sub(scores.gather(1, labels)).add_(margin).clamp_min_(0).scatter_(1, labels, 0);
}

at::Tensor Weighted(const at::Tensor& terms, const at::Tensor& labels, OptionalTensor weight) {
  return IsPresent(weight) ? terms.mul_(weight->reshape({-1, 1}).gather(0, labels)) : terms;
}

at::Tensor MultiMargin(const at::Tensor& self, const at::Tensor& target, const at::Scalar& p, const at::Scalar& margin,
                       OptionalTensor weight, int64_t reduction) {
  CheckSingleLabel(self, target, p, weight);
  const Samples samples(self, target, reduction);
  const at::Tensor labels = target.reshape({target.numel(), 1});
  const at::Tensor excess = Excess(samples.scores, labels, margin);
  return samples.Loss(Weighted(p.toInt() == 1 ? excess : excess.mul(excess), labels, weight).sum(1), target.sizes());
}

at::Tensor MultiMarginBackward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                               const at::Scalar& p, const at::Scalar& margin, OptionalTensor weight,
                               int64_t reduction) {
  CheckSingleLabel(self, target, p, weight);
  const Samples samples(self, target, reduction);
  const at::Tensor labels = target.reshape({target.numel(), 1});
  const at::Tensor excess = Excess(samples.scores, labels, margin);
  const at::Tensor slopes = Weighted(p.toInt() == 1 ? excess.gt_(0) : excess.mul_(2), labels, weight);
  return samples.Gradient(slopes.scatter_(1, labels, slopes.sum(1, /*keepdim=*/true).neg_()), grad);
}

// Each sample lists its targets, up to the first negative entry.
struct Multilabel : Samples {
  static constexpr int kListDim = 1;
  static constexpr int kClassDim = 2;

  Multilabel(const at::Tensor& self, const at::Tensor& target, int64_t reduction)
      : Samples(self, WithCheckedSizes(self, target), reduction) {
    const at::Tensor lists = target.reshape(scores.sizes());
    const at::Tensor has_ended = lists.lt(0).cumsum(1).gt(0);
    is_listed = has_ended.logical_not();
    labels = lists.masked_fill(has_ended, 0);
    is_target = labels.new_zeros(labels.sizes()).scatter_add_(1, labels, is_listed.to(at::kLong)).gt(0);
  }

  static const at::Tensor& WithCheckedSizes(const at::Tensor& self, const at::Tensor& target) {
    int64_t samples = 0;
    int64_t classes = 0;
    at::native::multilabel_margin_loss_shape_check(samples, classes, self.dim(), self, target);
    return target;
  }

  // Over one dimension of the pairs [sample, entry of the list, class], which are never stored.
  at::Tensor SumHinges(int dim, bool count) const {
    at::Tensor out = NewTensor(scores.sizes(), scores.scalar_type());
    const mydev::Tensor others = In(scores.unsqueeze(kListDim).expand({-1, scores.size(1), -1}));
    Check(cuda::Reduce({"margin_loss.cuh", cuda::Instantiate("HingeOp", others.dtype(), count), others.element_size()},
                       {others, In(is_target.unsqueeze(kListDim)), In(scores.gather(1, labels).unsqueeze(kClassDim)),
                        In(is_listed.unsqueeze(kClassDim))},
                       cuda::OneDim(dim), {Out(out)}, OpStream()));
    return out;
  }

  at::Tensor labels;
  at::Tensor is_listed;
  at::Tensor is_target;
};

TensorPair MultilabelMargin(const at::Tensor& self, const at::Tensor& target, int64_t reduction) {
  const Multilabel samples(self, target, reduction);
  return {samples.Loss(samples.SumHinges(Multilabel::kClassDim, /*count=*/false).sum(1),
                       self.sizes().slice(0, self.dim() == 2 ? 1 : 0)),
          samples.is_target.to(self.scalar_type()).view(target.sizes())};
}

at::Tensor MultilabelMarginBackward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                                    int64_t reduction, const at::Tensor& /*is_target*/) {
  const Multilabel samples(self, target, reduction);
  const at::Tensor of_targets = samples.SumHinges(Multilabel::kClassDim, /*count=*/true).neg_();
  return samples.Gradient(
      samples.SumHinges(Multilabel::kListDim, /*count=*/true).scatter_add_(1, samples.labels, of_targets), grad);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("multi_margin_loss", "out", &MultiMargin);
  table.Add("multi_margin_loss_backward", "grad_input", &MultiMarginBackward);
  table.Add("multilabel_margin_loss_forward", "output", &MultilabelMargin);
  table.Add("multilabel_margin_loss_backward", "grad_input", &MultilabelMarginBackward);
}

}  // namespace torch_mydev
