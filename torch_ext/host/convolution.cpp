#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include "torch_ext/host/alias.h"
#include "torch_ext/ops/op_table.h"

namespace torch_mydev::host {
namespace {

at::Tensor Convolution(const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                       at::IntArrayRef output_padding, int64_t groups) {
  AliasScope scope(input.get_device());
  return scope.Adopt(at::convolution(scope.Alias(input), scope.Alias(weight), scope.Alias(bias.value_or(at::Tensor())),
                                     stride, padding, dilation, transposed, output_padding, groups));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> ConvolutionBackward(const at::Tensor& grad, const at::Tensor& input,
                                                                   const at::Tensor& weight, at::IntArrayRef stride,
                                                                   at::IntArrayRef padding, at::IntArrayRef dilation,
                                                                   bool transposed, at::IntArrayRef output_padding,
                                                                   int64_t groups, std::array<bool, 3> wanted) {
  AliasScope scope(input.get_device());
  auto [grad_input, grad_weight, grad_bias] = at::convolution_backward(
      scope.Alias(grad), scope.Alias(input), scope.Alias(weight), at::IntArrayRef{grad.size(1)}, stride, padding,
      dilation, transposed, output_padding, groups, wanted);
  return {scope.Adopt(std::move(grad_input)), scope.Adopt(std::move(grad_weight)), scope.Adopt(std::move(grad_bias))};
}

}  // namespace

MYDEV_HOST_OPS(table) {
  table.Add("convolution_overrideable", &Convolution);
  table.Add("convolution_backward_overrideable", &ConvolutionBackward);
}

}  // namespace torch_mydev::host
