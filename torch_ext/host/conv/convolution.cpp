// Dense float32 convolutions of contiguous images run on our matrix product, in place of oneDNN, which would reorder
// the input, the weights and the output on every call. ATen has checked the shapes, and made 1-d ones 2-d.
#include "csrc/host/conv/convolution.h"

#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include <atomic>

#include "csrc/host/gemm/gemm.h"
#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/dispatch/alias.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using Shape = mydev::host::Convolution;
using mydev::host::CeilDiv;
using mydev::host::Window;

// Below these, too little arithmetic follows the cutting of each patch, or too few lanes are filled.
constexpr int64_t kMinChannels = 16;
constexpr int64_t kMinPixels = 40;

// Other layouts decide the layout of the results, and oneDNN needs no reordering for them.
bool IsChannelsFirst(const at::Tensor& tensor) {
  return IsAddressableFloat(tensor) && tensor.dim() == 4 &&
         tensor.suggest_memory_format() == at::MemoryFormat::Contiguous;
}

std::optional<Shape> OwnShape(const at::Tensor& input, const at::Tensor& weight, at::IntArrayRef stride,
                              at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed, int64_t groups) {
  if (!HasOwnKernels() || transposed || !IsChannelsFirst(input) || !IsChannelsFirst(weight) || groups < 1 ||
      input.size(1) != weight.size(1) * groups || weight.size(0) % groups != 0 ||
      weight.size(0) / groups < kMinChannels) {
    return std::nullopt;
  }
  const Window down = {weight.size(2), stride.front(), padding.front(), dilation.front()};
  const Window across = {weight.size(3), stride.back(), padding.back(), dilation.back()};
  const auto outputs = [](const Window& window, int64_t size) -> int64_t {
    const int64_t room = size + 2 * window.padding - (window.size - 1) * window.dilation;
    return room > 0 && window.stride > 0 && window.dilation > 0 && window.padding >= 0 ? CeilDiv(room, window.stride)
                                                                                       : 0;
  };
  const mydev::host::Sweep sweep = {
      input.size(2), input.size(3), outputs(down, input.size(2)), outputs(across, input.size(3)), down, across};
  if (sweep.out_height * sweep.out_width < kMinPixels) return std::nullopt;
  return Shape{input.size(0), groups, weight.size(1), weight.size(0) / groups, sweep};
}

at::DimVector OutputSizes(const Shape& shape) {
  return {shape.batch, shape.groups * shape.out_channels, shape.sweep.out_height, shape.sweep.out_width};
}

at::Tensor Convolve(const Shape& shape, const at::Tensor& input, const at::Tensor& weight, const float* bias) {
  at::Tensor out = NewTensor(OutputSizes(shape), at::kFloat);
  Check(Convolve(GetProcessor(), shape, Floats(input.contiguous()), Floats(weight.contiguous()), bias,
                 MutableFloats(out)));
  return out;
}

at::Tensor Convolution(const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                       at::IntArrayRef output_padding, int64_t groups) {
  const std::optional<Shape> shape = OwnShape(input, weight, stride, padding, dilation, transposed, groups);
  const std::optional<at::Tensor> dense_bias = IsPresent(bias) ? bias->contiguous() : bias;
  if (shape && IsAbsentOrContiguousFloat(dense_bias, weight.size(0))) {
    return Convolve(*shape, input, weight, Floats(dense_bias));
  }
  AliasScope scope(input.get_device());
  return scope.Adopt(at::convolution(scope.Alias(input), scope.Alias(weight), scope.Alias(bias.value_or(at::Tensor())),
                                     stride, padding, dilation, transposed, output_padding, groups));
}

// The inputs at `offset`, `offset + stride`... meet only every stride-th tap, so their gradient is a convolution of
// the output's gradient with those taps, run backwards.
struct Phase {
  Phase(const Window& forward, int64_t size, int64_t offset)
      : inputs(CeilDiv(size - offset, forward.stride)),
        first_tap((offset + forward.padding) % forward.stride),
        window{CeilDiv(forward.size - first_tap, forward.stride), 1, -((offset + forward.padding) / forward.stride),
               -forward.dilation} {}

  int64_t inputs;
  int64_t first_tap;
  Window window;
};

bool HasPhases(const Window& window) { return window.stride == 1 || (window.stride == 2 && window.dilation == 1); }

// Patches are transposed for the gradient of the weights, at a cost that grows with the number of taps.
bool HasOwnGradients(const Shape& shape) {
  const Window& down = shape.sweep.vertical;
  const Window& across = shape.sweep.horizontal;
  return shape.channels >= kMinChannels && shape.out_channels >= 4 * down.size * across.size && HasPhases(down) &&
         HasPhases(across);
}

// The backward convolution pads the gradient with zeros that stand for no output. An infinite weight would turn them
// into NaNs.
bool IsFinite(const at::Tensor& weight) {
  const mydev::host::Processor processor = GetProcessor();
  const at::Tensor dense = weight.contiguous();
  const float* data = Floats(dense);
  std::atomic<bool> finite = true;
  processor.ForEachShare(dense.numel(), 1, [&](mydev::host::Range share) {
    if (!processor.isa->float32().pointwise->all_finite(data + share.begin, share.size())) finite = false;
  });
  return finite;
}

at::Tensor InputGradient(const Shape& shape, const at::Tensor& grad, const at::Tensor& weight) {
  const mydev::host::Sweep& sweep = shape.sweep;
  const int64_t channels = shape.groups * shape.channels;
  const int64_t patch = weight.numel() / weight.size(0);
  const at::Tensor taps = NewTensor({channels, weight.size(2), weight.size(3), shape.out_channels}, at::kFloat);
  CopyTransposed(GetProcessor(), {Floats(weight.contiguous()), shape.out_channels * patch, 1, patch}, shape.groups,
                 patch, shape.out_channels, MutableFloats(taps));

  const int64_t step_y = sweep.vertical.stride;
  const int64_t step_x = sweep.horizontal.stride;
  const auto gradient_of = [&](const Phase& down, const Phase& across) {
    const Shape reverse = {shape.batch,
                           shape.groups,
                           shape.out_channels,
                           shape.channels,
                           {sweep.out_height, sweep.out_width, down.inputs, across.inputs, down.window, across.window},
                           mydev::host::PatchOrder::kChannelsInner};
    return Convolve(reverse, grad, taps.slice(1, down.first_tap, {}, step_y).slice(2, across.first_tap, {}, step_x),
                    nullptr);
  };
  if (step_y == 1 && step_x == 1)
    return gradient_of({sweep.vertical, sweep.height, 0}, {sweep.horizontal, sweep.width, 0});

  at::Tensor out = NewTensor({shape.batch, channels, sweep.height, sweep.width}, at::kFloat);
  if (sweep.vertical.size < step_y || sweep.horizontal.size < step_x) out.zero_();
  for (int64_t y = 0; y < step_y; ++y) {
    for (int64_t x = 0; x < step_x; ++x) {
      const Phase down(sweep.vertical, sweep.height, y);
      const Phase across(sweep.horizontal, sweep.width, x);
      if (down.inputs * across.inputs * down.window.size * across.window.size == 0) continue;
      out.slice(2, y, {}, step_y).slice(3, x, {}, step_x).copy_(gradient_of(down, across));
    }
  }
  return out;
}

at::Tensor WeightGradient(const Shape& shape, const at::Tensor& grad, const at::Tensor& input,
                          const at::Tensor& weight) {
  at::Tensor out = NewTensor(weight.sizes(), at::kFloat);
  Check(WeightGradient(GetProcessor(), shape, Floats(input.contiguous()), Floats(grad.transpose(0, 1).contiguous()),
                       MutableFloats(out)));
  return out;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> ConvolutionBackward(const at::Tensor& grad, const at::Tensor& input,
                                                                   const at::Tensor& weight, at::IntArrayRef stride,
                                                                   at::IntArrayRef padding, at::IntArrayRef dilation,
                                                                   bool transposed, at::IntArrayRef output_padding,
                                                                   int64_t groups, std::array<bool, 3> wanted) {
  const std::optional<Shape> shape = OwnShape(input, weight, stride, padding, dilation, transposed, groups);
  if (shape && IsAddressableFloat(grad) && grad.sizes() == at::IntArrayRef(OutputSizes(*shape)) &&
      HasOwnGradients(*shape) && (!wanted[0] || IsFinite(weight))) {
    return {wanted[0] ? InputGradient(*shape, grad.contiguous(), weight) : at::Tensor(),
            wanted[1] ? WeightGradient(*shape, grad, input, weight) : at::Tensor(),
            wanted[2] ? grad.sum({0, 2, 3}) : at::Tensor()};
  }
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
