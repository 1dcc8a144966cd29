#include "csrc/cuda/conv/convolution.h"

#include <array>
#include <tuple>

#include "torch_ext/cuda/gemm/matmul.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using at::IntArrayRef;
using at::Tensor;

mydev::cuda::ConvolutionOptions OptionsOf(IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                                          int64_t groups) {
  // cuDNN's switch is on without anyone asking, so it can only refuse what another switch has asked for.
  const bool tf32 = (AllowsTf32() || AllowsTf32(at::Float32Op::ALL)) && AllowsTf32(at::Float32Op::CONV);
  return {stride, padding, dilation, groups, tf32};
}

// As on the CPU: channels-last if either operand is.
at::MemoryFormat ResultFormat(const Tensor& input, const Tensor& weight) {
  const at::MemoryFormat format = input.suggest_memory_format();
  return format != at::MemoryFormat::Contiguous ? format : weight.suggest_memory_format();
}

// at::convolution has checked the ranks and the channels, but leaves the rest to each backend.
void CheckOperands(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, int64_t spatial) {
  TORCH_CHECK(input.dtype() == weight.dtype(), "Input type (", input.toString(), ") and weight type (",
              weight.toString(), ") should be the same");
  TORCH_CHECK(!bias || !bias->defined() || input.dtype() == bias->dtype(), "Input type (", input.dtype(),
              ") and bias type (", bias->dtype(), ") should be the same");
  TORCH_CHECK(input.dim() == spatial + 2 && weight.dim() == spatial + 2, "expected a ", spatial + 2,
              "D input and weight, but got ", input.dim(), "D and ", weight.dim(), "D");
  RequireDType(input.scalar_type(), kIntegers | kFloats | kComplexes);
}

at::DimVector OutputSizes(const Tensor& input, const Tensor& weight, const mydev::cuda::ConvolutionOptions& options,
                          bool transposed, IntArrayRef output_padding) {
  at::DimVector sizes = {input.size(0), transposed ? weight.size(1) * options.groups : weight.size(0)};
  for (int64_t axis = 0; axis < input.dim() - 2; ++axis) {
    const int64_t stride = options.stride[axis];
    const int64_t size = input.size(2 + axis);
    const int64_t reach = options.dilation[axis] * (weight.size(2 + axis) - 1) + 1 - 2 * options.padding[axis];
    TORCH_CHECK(options.dilation[axis] > 0, "dilation should be greater than zero, but got ", options.dilation[axis]);
    TORCH_CHECK(weight.size(2 + axis) > 0, "kernel size should be greater than zero, but got ",
                weight.sizes().slice(2));
    TORCH_CHECK(!transposed || output_padding[axis] < std::max(stride, options.dilation[axis]),
                "output padding must be smaller than either stride or dilation, but got ", output_padding);
    sizes.push_back(transposed ? (size - 1) * stride + reach + output_padding[axis] : (size - reach) / stride + 1);
    TORCH_CHECK(sizes.back() > 0, "Given input size ", input.sizes(), ", the calculated output size is ", sizes.back(),
                " in dimension ", 2 + axis, ". Output size is too small");
  }
  return sizes;
}

Tensor Convolve(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,
                IntArrayRef padding, IntArrayRef dilation, bool transposed, IntArrayRef output_padding,
                int64_t groups) {
  CheckOperands(input, weight, bias, std::ssize(stride));
  const auto options = OptionsOf(stride, padding, dilation, groups);
  Tensor out = NewTensor(OutputSizes(input, weight, options, transposed, output_padding), input.scalar_type(),
                         ResultFormat(input, weight));
  const auto convolve = transposed ? mydev::cuda::ConvolutionInputGradient : mydev::cuda::Convolution;
  Check(convolve(Out(out), In(input), In(weight), In(bias), options, OpStream()));
  return out;
}

// For a transposed convolution, the input and the output change places.
std::tuple<Tensor, Tensor, Tensor> ConvolveBackward(const Tensor& grad_output, const Tensor& input,
                                                    const Tensor& weight, IntArrayRef stride, IntArrayRef padding,
                                                    IntArrayRef dilation, bool transposed, IntArrayRef output_padding,
                                                    int64_t groups, std::array<bool, 3> wanted) {
  CheckOperands(input, weight, std::nullopt, std::ssize(stride));
  const auto options = OptionsOf(stride, padding, dilation, groups);
  const at::DimVector output_sizes = OutputSizes(input, weight, options, transposed, output_padding);
  TORCH_CHECK(grad_output.sizes() == IntArrayRef(output_sizes) && grad_output.dtype() == input.dtype(),
              "expected grad_output of size ", output_sizes, " and type ", input.dtype(), ", but got ",
              grad_output.sizes(), " and ", grad_output.dtype());
  const at::MemoryFormat format = ResultFormat(input, weight);
  Tensor grad_input, grad_weight, grad_bias;
  const bool packs =
      wanted[0] && wanted[1] && !transposed && mydev::cuda::PacksForBothGradients(In(grad_output), In(weight), options);
  const Tensor gradient = packs ? grad_output.movedim(1, -1).contiguous().movedim(-1, 1) : grad_output;
  if (wanted[0]) {
    grad_input = NewTensor(input.sizes(), input.scalar_type(), format);
    const auto convolve = transposed ? mydev::cuda::Convolution : mydev::cuda::ConvolutionInputGradient;
    Check(convolve(Out(grad_input), In(gradient), In(weight.conj()), std::nullopt, options, OpStream()));
  }
  if (wanted[1]) {
    grad_weight = NewTensor(weight.sizes(), weight.scalar_type(), format);
    Check(mydev::cuda::ConvolutionWeightGradient(Out(grad_weight), In(transposed ? input.conj() : gradient),
                                                 In(transposed ? grad_output : input.conj()), options, OpStream()));
  }
  if (wanted[2]) {
    at::DimVector dims = {0};
    for (int64_t dim = 2; dim < grad_output.dim(); ++dim) dims.push_back(dim);
    grad_bias = grad_output.sum(dims);
  }
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("convolution_overrideable", &Convolve);
  table.Add("convolution_backward_overrideable", &ConvolveBackward);
}

}  // namespace torch_mydev
