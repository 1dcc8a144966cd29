// Float32 convolutions run on our kernels, in place of oneDNN, which would reorder the input, the weights and the
// output on every call. ATen has checked the shapes, and made 1-d ones 2-d.
#include "csrc/host/conv/convolution.h"

#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include <atomic>

#include "csrc/host/conv/direct_gradient.h"
#include "csrc/host/gemm/gemm.h"
#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/dispatch/alias.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/conv/direct.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using Shape = mydev::host::Convolution;
using mydev::host::CeilDiv;
using mydev::host::Sweep;
using mydev::host::Window;

// As on the CPU, either operand makes the results so.
bool IsChannelsLast(const at::Tensor& input, const at::Tensor& weight) {
  return input.suggest_memory_format() == kChannelsLast || weight.suggest_memory_format() == kChannelsLast;
}

std::optional<Shape> OwnShape(const at::Tensor& input, const at::Tensor& weight, at::IntArrayRef stride,
                              at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed, int64_t groups) {
  const auto is_image = [](const at::Tensor& tensor) { return IsAddressableFloat(tensor) && tensor.dim() == 4; };
  if (!HasOwnKernels() || transposed || !is_image(input) || !is_image(weight) || groups < 1 ||
      input.size(1) != weight.size(1) * groups || weight.size(0) % groups != 0) {
    return std::nullopt;
  }
  const Window down = {weight.size(2), stride.front(), padding.front(), dilation.front()};
  const Window across = {weight.size(3), stride.back(), padding.back(), dilation.back()};
  const int64_t height = OutputCount(down, input.size(2), down.padding);
  const int64_t width = OutputCount(across, input.size(3), across.padding);
  if (height == 0 || width == 0) return std::nullopt;
  return Shape{input.size(0), groups, weight.size(1), weight.size(0) / groups,
               Sweep{input.size(2), input.size(3), height, width, down, across}};
}

// Below these, too little arithmetic follows the cutting of each patch, or too few lanes are filled.
constexpr int64_t kMinChannels = 16;
constexpr int64_t kMinPixels = 40;

bool SuitsIm2col(const Shape& shape) {
  return shape.out_channels >= kMinChannels && shape.sweep.out_height * shape.sweep.out_width >= kMinPixels;
}

// Of a contiguous image, cutting strided patches or changing the layout would take longer than the arithmetic.
bool IsThinStem(const Shape& shape) {
  const Window& across = shape.sweep.horizontal;
  return shape.groups == 1 && shape.channels < 4 && across.size <= 3 && across.stride == 2 && shape.out_channels < 64;
}

// With fewer channels in all, most lanes are empty.
bool SuitsDirect(const Shape& shape) {
  const int64_t out_channels = shape.groups * shape.out_channels;
  return out_channels >= 4 &&
         SuitsDirectConvolution({out_channels, shape.channels, shape.sweep.vertical.size, shape.sweep.horizontal.size},
                                shape.groups);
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
  if (shape && IsAbsentOrContiguousFloat(dense_bias, weight.size(0)) &&
      (IsChannelsLast(input, weight) || !IsThinStem(*shape))) {
    const bool is_channels_last = IsChannelsLast(input, weight);
    if (!is_channels_last && SuitsIm2col(*shape)) return Convolve(*shape, input, weight, Floats(dense_bias));
    if (SuitsDirect(*shape)) {
      const mydev::host::Epilogue epilogue = {.bias = Floats(dense_bias)};
      if (is_channels_last) return ConvolveDirectly(input, weight, shape->sweep, groups, epilogue);
      const mydev::host::Processor processor = GetProcessor();
      at::Tensor out = NewTensor(OutputSizes(*shape), at::kFloat);
      if (SuitsPlanes(*processor.isa, *shape)) {
        ConvolvePlanes(processor, *shape, Floats(input.contiguous()), Floats(weight.contiguous()), epilogue.bias,
                       MutableFloats(out));
      } else {
        CopyToChannelsFirst(ConvolveDirectly(input, weight, shape->sweep, groups, epilogue), out);
      }
      return out;
    }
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
bool SuitsIm2colGradients(const Shape& shape) {
  return SuitsIm2col(shape) && shape.channels >= kMinChannels &&
         shape.out_channels >= 4 * shape.sweep.vertical.size * shape.sweep.horizontal.size;
}

Shape Reversed(const Shape& shape, const Phase& down, const Phase& across) {
  return {shape.batch,
          shape.groups,
          shape.out_channels,
          shape.channels,
          {shape.sweep.out_height, shape.sweep.out_width, down.inputs, across.inputs, down.window, across.window},
          mydev::host::PatchOrder::kChannelsInner};
}

// For the gradient of the weights, a narrow group has too few rows to repay packing its patches.
bool SuitsDirectGradients(const Shape& shape) {
  const bool is_narrow = shape.groups > 1 && shape.channels > 1 && shape.out_channels < 2 * kMinChannels;
  // Joining the phases would take longer than summing their few taps.
  const bool is_mostly_copying =
      shape.channels == 1 && shape.sweep.horizontal.stride > 1 && shape.sweep.horizontal.size <= 3;
  return !is_narrow && !is_mostly_copying && SuitsDirect(shape) &&
         SuitsDirect({shape.batch, shape.groups, shape.out_channels, shape.channels, shape.sweep});
}

// The backward convolution pads the gradient with zeros that stand for no output. An infinite weight would turn them
// into NaNs.
bool IsFinite(const at::Tensor& weight) {
  const mydev::host::Processor processor = GetProcessor();
  const at::Tensor dense = weight.is_non_overlapping_and_dense() ? weight : weight.contiguous();
  const float* data = Floats(dense);
  std::atomic<bool> finite = true;
  processor.ForEachShare(dense.numel(), 1, [&](mydev::host::Range share) {
    if (!processor.isa->float32().pointwise->all_finite(data + share.begin, share.size())) finite = false;
  });
  return finite;
}

// Puts the input's gradient together from that of each phase.
at::Tensor JoinPhases(const Shape& shape, at::MemoryFormat format,
                      absl::FunctionRef<at::Tensor(const Phase&, const Phase&)> gradient_of) {
  const Sweep& sweep = shape.sweep;
  const int64_t step_y = sweep.vertical.stride;
  const int64_t step_x = sweep.horizontal.stride;
  if (step_y == 1 && step_x == 1)
    return gradient_of({sweep.vertical, sweep.height, 0}, {sweep.horizontal, sweep.width, 0});

  at::Tensor out =
      NewTensor({shape.batch, shape.groups * shape.channels, sweep.height, sweep.width}, at::kFloat, format);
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

// Of a tensor whose dimensions 1 and 2 are the taps.
at::Tensor TapsOf(const at::Tensor& taps, const Shape& shape, const Phase& down, const Phase& across) {
  return taps.slice(1, down.first_tap, {}, shape.sweep.vertical.stride)
      .slice(2, across.first_tap, {}, shape.sweep.horizontal.stride);
}

at::Tensor InputGradient(const Shape& shape, const at::Tensor& grad, const at::Tensor& weight) {
  const int64_t patch = weight.numel() / weight.size(0);
  const at::Tensor taps =
      NewTensor({shape.groups * shape.channels, weight.size(2), weight.size(3), shape.out_channels}, at::kFloat);
  CopyTransposed(GetProcessor(), {Floats(weight.contiguous()), shape.out_channels * patch, 1, patch}, shape.groups,
                 patch, shape.out_channels, MutableFloats(taps));
  return JoinPhases(shape, at::MemoryFormat::Contiguous, [&](const Phase& down, const Phase& across) {
    return Convolve(Reversed(shape, down, across), grad, TapsOf(taps, shape, down, across), nullptr);
  });
}

// The gradient and the result are channels-last.
at::Tensor DirectInputGradient(const Shape& shape, const at::Tensor& grad, const at::Tensor& weight) {
  const at::Tensor all_taps = WithChannelsLast(weight).permute({0, 2, 3, 1});
  return JoinPhases(shape, kChannelsLast, [&](const Phase& down, const Phase& across) {
    const at::Tensor taps = TapsOf(all_taps, shape, down, across).contiguous();
    const int64_t patch = taps.numel() / taps.size(0);
    return ConvolveDirectly(grad, {Floats(taps), shape.out_channels * patch, 1, patch, shape.channels},
                            shape.groups * shape.channels, Reversed(shape, down, across).sweep, shape.groups, {});
  });
}

// As [channels, pixels of all images], from a dense gradient in either layout.
at::Tensor ByChannel(const at::Tensor& grad) {
  if (grad.is_contiguous()) return grad.transpose(0, 1).contiguous();
  const int64_t pixels = grad.numel() / grad.size(1);
  at::Tensor out = NewTensor({grad.size(1), pixels}, at::kFloat);
  CopyTransposed(GetProcessor(), {Floats(grad), 0, 1, grad.size(1)}, 1, grad.size(1), pixels, MutableFloats(out));
  return out;
}

// `grad` is dense, and for a depthwise convolution channels-last.
at::Tensor DirectWeightGradient(const Shape& shape, const at::Tensor& grad, const at::Tensor& input,
                                at::IntArrayRef sizes, at::MemoryFormat format) {
  const mydev::host::Processor processor = GetProcessor();
  at::Tensor out = NewTensor(sizes, at::kFloat, format);
  const at::Tensor image = WithChannelsLast(input);
  if (shape.channels == 1) {
    Check(DepthwiseWeightGradient(processor, shape, Floats(image), Floats(grad), MutableFloats(out)));
    return out;
  }
  const int64_t room = mydev::host::RoundUp(shape.channels, processor.isa->lanes);
  const bool is_in_place = room == shape.channels && out.is_contiguous(kChannelsLast);
  const at::Tensor sums =
      is_in_place ? out : NewTensor({sizes[0], room, sizes[2], sizes[3]}, at::kFloat, kChannelsLast);
  Check(DenseWeightGradient(processor, shape, Floats(image), Floats(ByChannel(grad)), MutableFloats(sums)));
  if (room != shape.channels) return out.copy_(sums.narrow(1, 0, shape.channels));
  if (!is_in_place) CopyToChannelsFirst(sums, out);
  return out;
}

at::Tensor WeightGradient(const Shape& shape, const at::Tensor& grad, const at::Tensor& input,
                          const at::Tensor& weight) {
  at::Tensor out = NewTensor(weight.sizes(), at::kFloat);
  Check(WeightGradient(GetProcessor(), shape, Floats(input.contiguous()), Floats(grad.transpose(0, 1).contiguous()),
                       MutableFloats(out)));
  return out;
}

std::pair<at::Tensor, at::Tensor> DirectGradients(const Shape& shape, const at::Tensor& grad, const at::Tensor& input,
                                                  const at::Tensor& weight, bool is_channels_last,
                                                  std::array<bool, 3> wanted) {
  const bool is_depthwise = shape.channels == 1;
  const bool keeps_grad = grad.is_contiguous() && !is_depthwise;
  at::Tensor to_input = wanted[0] && !is_channels_last ? NewTensor(input.sizes(), at::kFloat) : at::Tensor();
  const at::Tensor by_pixel = wanted[0] || !keeps_grad ? WithChannelsLast(grad) : at::Tensor();
  if (wanted[0] && is_channels_last) to_input = DirectInputGradient(shape, by_pixel, weight);
  if (wanted[0] && !is_channels_last) CopyToChannelsFirst(DirectInputGradient(shape, by_pixel, weight), to_input);
  const at::MemoryFormat format = is_channels_last ? kChannelsLast : at::MemoryFormat::Contiguous;
  return {std::move(to_input),
          wanted[1] ? DirectWeightGradient(shape, keeps_grad ? grad : by_pixel, input, weight.sizes(), format)
                    : at::Tensor()};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> ConvolutionBackward(const at::Tensor& grad, const at::Tensor& input,
                                                                   const at::Tensor& weight, at::IntArrayRef stride,
                                                                   at::IntArrayRef padding, at::IntArrayRef dilation,
                                                                   bool transposed, at::IntArrayRef output_padding,
                                                                   int64_t groups, std::array<bool, 3> wanted) {
  const std::optional<Shape> shape = OwnShape(input, weight, stride, padding, dilation, transposed, groups);
  if (shape && IsAddressableFloat(grad) && grad.sizes() == at::IntArrayRef(OutputSizes(*shape)) &&
      HasPhases(shape->sweep.vertical) && HasPhases(shape->sweep.horizontal)) {
    const bool is_channels_last = IsChannelsLast(input, weight);
    const bool is_direct = is_channels_last || !SuitsIm2colGradients(*shape);
    if ((!is_direct || SuitsDirectGradients(*shape)) && (!wanted[0] || IsFinite(weight))) {
      auto [to_input, to_weight] =
          is_direct ? DirectGradients(*shape, grad, input, weight, is_channels_last, wanted)
                    : std::pair(wanted[0] ? InputGradient(*shape, grad.contiguous(), weight) : at::Tensor(),
                                wanted[1] ? WeightGradient(*shape, grad, input, weight) : at::Tensor());
      return {std::move(to_input), std::move(to_weight), wanted[2] ? grad.sum({0, 2, 3}) : at::Tensor()};
    }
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
