// Losses that compare each element with its target.
#include <ATen/core/Reduction.h>
#include <ATen/ops/mse_loss_native.h>
#include <ATen/ops/smooth_l1_loss_native.h>
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr Pointwise Loss(std::string_view function) { return {{"elementwise_loss.cuh", function}, kFloats}; }

// Runs a function of the input, the target and perhaps a gradient, and then applies the weights.
at::Tensor Weighted(std::string_view function, const at::Tensor& self, std::initializer_list<at::Tensor> others,
                    absl::Span<const mydev::cuda::Operand> extra, const std::optional<at::Tensor>& weight) {
  at::Tensor result = NewTensor(self.sizes(), self.scalar_type());
  // As on the CPU, shapes may differ by dimensions of size 1.
  at::TensorIteratorConfig config;
  config.resize_outputs(false).add_owned_output(result.squeeze()).add_owned_const_input(self.squeeze());
  for (const at::Tensor& other : others) config.add_owned_const_input(other.squeeze());
  Loss(function).Run(config.build(), extra);
  return IsPresent(weight) ? result.mul_(*weight) : result;
}

at::Tensor BinaryCrossEntropy(const at::Tensor& self, const at::Tensor& target, const std::optional<at::Tensor>& weight,
                              int64_t reduction) {
  const at::Tensor loss = Weighted("binary_cross_entropy", self, {target},
                                   {ErrorOperand("all elements of input should be between 0 and 1"),
                                    ErrorOperand("all elements of target should be between 0 and 1")},
                                   weight);
  return reduction == at::Reduction::Mean ? loss.mean() : reduction == at::Reduction::Sum ? loss.sum() : loss;
}

at::Tensor BinaryCrossEntropyBackward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                                      const std::optional<at::Tensor>& weight, int64_t reduction) {
  const double norm = reduction == at::Reduction::Mean ? 1 / static_cast<double>(self.numel()) : 1;
  return Weighted("binary_cross_entropy_backward", self, {target, grad}, {norm}, weight);
}

// ATen's own impl() calls the stub, and then reduces.
template <class Native>
constexpr auto kAtenLoss = [](const Prepared& prepared, const auto&... arguments) {
  static_cast<Native&>(prepared.iterator()).impl(arguments..., prepared.output());
};

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::native;
  AddPointwise(mse_stub, Loss("mse"));
  AddPointwise(mse_backward_stub, Loss("mse_backward"));
  AddPointwise(smooth_l1_stub, Loss("smooth_l1"));
  AddPointwise(smooth_l1_backward_stub, Loss("smooth_l1_backward"));
  AddPointwise(huber_stub, Loss("huber"));
  AddPointwise(huber_backward_stub, Loss("huber_backward"));
  AddStructured<structured_mse_loss_out>(table, "mse_loss", "out", kAtenLoss<structured_mse_loss_out>);
  AddStructured<structured_smooth_l1_loss_out>(table, "smooth_l1_loss", "out",
                                               kAtenLoss<structured_smooth_l1_loss_out>);
  ReuseAten(table, {"mse_loss_backward", "mse_loss_backward.grad_input", "smooth_l1_loss_backward.grad_input",
                    "huber_loss", "huber_loss.out", "huber_loss_backward.out"});
  table.Add("binary_cross_entropy", "out", &BinaryCrossEntropy);
  table.Add("binary_cross_entropy_backward", "grad_input", &BinaryCrossEntropyBackward);
}

}  // namespace torch_mydev
