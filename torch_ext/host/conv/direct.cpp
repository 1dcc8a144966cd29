// Also has the ops that python/torch_mydev/compile/fused_layers.py puts into compiled graphs.
#include "torch_ext/host/conv/direct.h"

#include <torch/library.h>

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>

#include "csrc/host/gemm/gemm.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/compiled/launch.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using at::Tensor;
using mydev::host::Activation;
using mydev::host::DirectConvolution;
using mydev::host::Epilogue;
using mydev::host::Window;
using OptionalTensor = std::optional<Tensor>;

void LaunchDirect(const DirectConvolution& c, const Tensor& out) {
  const Epilogue& e = c.epilogue;
  Launch<DirectConvolution, mydev::host::ConvolveDirectly>(c, out, c.input, c.filters.data, c.out, e.bias, e.mean,
                                                           e.variance, e.gain, e.offset, e.residual);
}

void TransposeImages(const Tensor& image, int64_t rows, int64_t columns, const Tensor& out) {
  CopyTransposed(GetProcessor(), {Floats(image), rows * columns, 1, rows}, image.size(0), rows, columns,
                 MutableFloats(out));
}

void CheckFloats(const char* name, const Tensor& tensor, bool has_right_sizes) {
  TORCH_CHECK(HasOwnKernels() && IsAddressableFloat(tensor) && has_right_sizes, mydev::CurrentOpName(), "(): '", name,
              "' must be a float32 tensor that fits the other operands, but is ", tensor.scalar_type(), " of shape ",
              tensor.sizes(), ". Leave this op to torch.compile.");
}

// An epilogue, and the copies of those operands that were not dense.
class EpilogueOperands {
 public:
  EpilogueOperands(at::IntArrayRef result_sizes, const OptionalTensor& bias, const OptionalTensor& mean,
                   const OptionalTensor& variance, const OptionalTensor& gain, const OptionalTensor& offset,
                   const OptionalTensor& residual, double epsilon, std::string_view activation, double low,
                   double high) {
    const auto vector = [&](const char* name, const OptionalTensor& tensor) -> const float* {
      if (!IsPresent(tensor)) return nullptr;
      CheckFloats(name, *tensor, tensor->numel() == result_sizes[1]);
      return Floats(dense_.emplace_back(tensor->contiguous()));
    };
    constexpr std::string_view kNames[] = {"none", "clamp", "silu", "hardswish", "gelu", "tanh_gelu"};
    const auto* name = std::ranges::find(kNames, activation);
    TORCH_CHECK(name != std::end(kNames), mydev::CurrentOpName(), "(): 'activation' must be one of ",
                c10::ArrayRef(kNames), ", but is ", activation);
    epilogue_ = {.bias = vector("bias", bias),
                 .mean = vector("mean", mean),
                 .variance = vector("variance", variance),
                 .gain = vector("gain", gain),
                 .offset = vector("offset", offset),
                 .epsilon = static_cast<float>(epsilon),
                 .activation = {static_cast<Activation::Kind>(name - kNames), static_cast<float>(low),
                                static_cast<float>(high)}};
    if (!IsPresent(residual)) return;
    CheckFloats("residual", *residual, residual->sizes() == result_sizes);
    epilogue_.residual = Floats(
        dense_.emplace_back(residual->dim() == 4 ? residual->contiguous(kChannelsLast) : residual->contiguous()));
  }

  const Epilogue& epilogue() const { return epilogue_; }

 private:
  c10::SmallVector<Tensor, 6> dense_;
  Epilogue epilogue_;
};

// `padding` is left, right, top and bottom.
Tensor FusedConvolution(const Tensor& input, const Tensor& weight, at::IntArrayRef stride, at::IntArrayRef padding,
                        at::IntArrayRef dilation, int64_t groups, const OptionalTensor& bias,
                        const OptionalTensor& mean, const OptionalTensor& variance, const OptionalTensor& gain,
                        const OptionalTensor& offset, const OptionalTensor& residual, double epsilon,
                        std::string_view activation, double low, double high) {
  CheckFloats("weight", weight, SuitsDirectConvolution(weight.sizes(), groups));
  CheckFloats("input", input, input.dim() == 4 && input.size(1) == weight.size(1) * groups);
  TORCH_CHECK(stride.size() == 2 && padding.size() == 4 && dilation.size() == 2,
              "_fused_convolution(): 'stride' and 'dilation' must have two numbers, and 'padding' four.");
  const Window down = {weight.size(2), stride[0], padding[2], dilation[0]};
  const Window across = {weight.size(3), stride[1], padding[0], dilation[1]};
  const int64_t height = OutputCount(down, input.size(2), padding[3]);
  const int64_t width = OutputCount(across, input.size(3), padding[1]);
  TORCH_CHECK(height > 0 && width > 0, "_fused_convolution(): 'stride' ", stride, ", 'padding' ", padding,
              " and 'dilation' ", dilation, " make no window that fits an input of shape ", input.sizes(),
              ". Leave this op to torch.compile.");
  const EpilogueOperands operands({input.size(0), weight.size(0), height, width}, bias, mean, variance, gain, offset,
                                  residual, epsilon, activation, low, high);
  return ConvolveDirectly(input, weight, {input.size(2), input.size(3), height, width, down, across}, groups,
                          operands.epilogue());
}

// A 1x1 convolution of one row of pixels. `weight` is [depth, columns].
Tensor FusedLinear(const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const OptionalTensor& mean,
                   const OptionalTensor& variance, const OptionalTensor& gain, const OptionalTensor& offset,
                   const OptionalTensor& residual, double epsilon, std::string_view activation, double low,
                   double high) {
  CheckFloats("weight", weight, weight.dim() == 2);
  CheckFloats("input", input, input.dim() == 2 && input.size(1) == weight.size(0));
  const int64_t rows = input.size(0);
  const Tensor a = input.contiguous();
  const Tensor b = weight.stride(0) == 1 || weight.stride(1) == 1 ? weight : weight.contiguous();
  Tensor out = NewTensor({rows, b.size(1)}, at::kFloat);
  const EpilogueOperands operands(out.sizes(), bias, mean, variance, gain, offset, residual, epsilon, activation, low,
                                  high);
  constexpr Window kOneTap = {1, 1, 0, 1};
  LaunchDirect({.batch = 1,
                .groups = 1,
                .channels = b.size(0),
                .out_channels = b.size(1),
                .sweep = {1, rows, 1, rows, kOneTap, kOneTap},
                .input = Floats(a),
                .filters = {Floats(b), 0, b.stride(1), b.stride(0), 1},
                .out = MutableFloats(out),
                .epilogue = operands.epilogue()},
               out);
  return out;
}

}  // namespace

bool SuitsDirectConvolution(at::IntArrayRef weight_sizes, int64_t groups) {
  if (weight_sizes.size() != 4 || groups < 1 || weight_sizes[0] % groups != 0) return false;
  const int64_t taps = weight_sizes[2] * weight_sizes[3];
  if (weight_sizes[0] == groups && weight_sizes[1] == 1) return taps <= mydev::host::kMaxDirectTaps;
  // With more taps, a block would have under three channels for each.
  return taps <= mydev::host::kMaxDirectTaps / 3 && (groups == 1 || weight_sizes[0] / groups >= 4);
}

int64_t OutputCount(const Window& window, int64_t size, int64_t end_padding) {
  if (std::min(window.stride, window.dilation) < 1 || std::min(window.padding, end_padding) < 0) return 0;
  // Larger numbers could overflow a position.
  if (std::max({window.stride, window.dilation, window.padding, end_padding}) > std::numeric_limits<int>::max())
    return 0;
  const int64_t room = size + window.padding + end_padding - (window.size - 1) * window.dilation;
  return room > 0 ? mydev::host::CeilDiv(room, window.stride) : 0;
}

Tensor WithChannelsLast(const Tensor& image) {
  // Few channels would leave most of each square empty.
  if (!image.is_contiguous() || image.is_contiguous(kChannelsLast) || image.size(1) < 8) {
    return image.contiguous(kChannelsLast);
  }
  Tensor copy = NewTensor(image.sizes(), at::kFloat, kChannelsLast);
  TransposeImages(image, image.size(2) * image.size(3), image.size(1), copy);
  return copy;
}

void CopyToChannelsFirst(const Tensor& image, const Tensor& out) {
  TransposeImages(image, image.size(1), image.size(2) * image.size(3), out);
}

Tensor ConvolveDirectly(const Tensor& input, const Tensor& weight, const mydev::host::Sweep& sweep, int64_t groups,
                        const Epilogue& epilogue) {
  const bool has_taps_outer = !weight.is_contiguous() && weight.is_contiguous(kChannelsLast);
  const Tensor dense = has_taps_outer ? weight : weight.contiguous();
  const int64_t channels = weight.size(1);
  const int64_t taps = weight.size(2) * weight.size(3);
  const mydev::host::Filters filters = {Floats(dense), weight.numel() / groups, channels * taps,
                                        has_taps_outer ? 1 : taps, has_taps_outer ? channels : 1};
  return ConvolveDirectly(WithChannelsLast(input), filters, weight.size(0), sweep, groups, epilogue);
}

Tensor ConvolveDirectly(const Tensor& image, const mydev::host::Filters& filters, int64_t out_channels,
                        const mydev::host::Sweep& sweep, int64_t groups, const Epilogue& epilogue) {
  Tensor out = NewTensor({image.size(0), out_channels, sweep.out_height, sweep.out_width}, at::kFloat, kChannelsLast);
  LaunchDirect({.batch = image.size(0),
                .groups = groups,
                .channels = image.size(1) / groups,
                .out_channels = out_channels / groups,
                .sweep = sweep,
                .input = Floats(image),
                .filters = filters,
                .out = MutableFloats(out),
                .epilogue = epilogue},
               out);
  return out;
}

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  const std::string epilogue =
      "Tensor? bias=None, Tensor? mean=None, Tensor? variance=None, Tensor? gain=None, Tensor? offset=None, "
      "Tensor? residual=None, float epsilon=0., str activation='none', float low=0., float high=0.) -> Tensor";
  const std::string window = "int[] stride, int[] padding, int[] dilation, int groups, ";
  library.def(("_fused_convolution(Tensor input, Tensor weight, " + window + "*, " + epilogue).c_str(),
              {at::Tag::flexible_layout});
  library.def(("_fused_linear(Tensor input, Tensor weight, *, " + epilogue).c_str(), {at::Tag::flexible_layout});
  library.def("_suits_direct_convolution", &SuitsDirectConvolution);
}

MYDEV_HOST_OPS(table) {
  table.Add("mydev::_fused_convolution", &FusedConvolution);
  table.Add("mydev::_fused_linear", &FusedLinear);
}

}  // namespace torch_mydev::host
