// Max pooling over sliding, adaptive and fractional windows, and unpooling.
#include <ATen/ops/adaptive_max_pool2d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool2d_meta.h>
#include <ATen/ops/adaptive_max_pool3d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool3d_meta.h>
#include <ATen/ops/fractional_max_pool2d_meta.h>
#include <ATen/ops/fractional_max_pool3d_meta.h>
#include <ATen/ops/max_pool2d_with_indices_backward_meta.h>
#include <ATen/ops/max_pool2d_with_indices_meta.h>

#include <algorithm>
#include <array>

#include "csrc/cuda/spatial/pooling.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/index/indexing.h"
#include "torch_ext/cuda/spatial/window.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using mydev::cuda::AxisList;
using mydev::cuda::Combine;
using mydev::cuda::kAdaptiveWindow;
using mydev::cuda::kSlidingWindow;
using mydev::cuda::WindowType;

void Pool(const at::Tensor& out, const at::Tensor& indices, const at::Tensor& input, const WindowType& window,
          const AxisList& axes) {
  RequireDType(input.scalar_type(), kFloats | kIntegers);
  Check(mydev::cuda::MaxPool(Out(out), Out(indices), In(input), window, axes, OpStream()));
}

void CheckIndices(const at::Tensor& indices, const at::Tensor& values) {
  TORCH_CHECK(indices.scalar_type() == at::kLong,
              "elements in indices should be type int64 but got: ", indices.scalar_type());
  TORCH_CHECK(indices.sizes() == values.sizes(), "Expected shape of indices to be same as that of the input tensor (",
              values.sizes(), ") but got indices tensor with shape: ", indices.sizes());
}

void PoolBackward(const at::Tensor& grad_input, const at::Tensor& grad, const at::Tensor& indices,
                  const WindowType& window, const AxisList& axes) {
  RequireDType(grad.scalar_type(), kFloats);
  CheckIndices(indices, grad);
  Check(mydev::cuda::MaxPoolBackward(Out(grad_input), In(grad), In(indices), window, axes, OpStream()));
}

AxisList Sliding(AxisList axes, at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
                 at::IntArrayRef dilation) {
  Slide(axes, kernel, stride, padding, dilation);
  return axes;
}

void MaxPool2d(const Prepared& prepared, const at::Tensor& input, at::IntArrayRef kernel, at::IntArrayRef stride,
               at::IntArrayRef padding, at::IntArrayRef dilation, bool /*ceil_mode*/) {
  Pool(prepared.output(0), prepared.output(1), input, kSlidingWindow,
       Sliding(AxesOf(input, prepared.output(0), 2), kernel, stride, padding, dilation));
}

void MaxPool2dBackward(const Prepared& prepared, const at::Tensor& grad, const at::Tensor& input,
                       at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
                       at::IntArrayRef dilation, bool /*ceil_mode*/, const at::Tensor& indices) {
  PoolBackward(prepared.output(), grad, indices, kSlidingWindow,
               Sliding(AxesOf(input, grad, 2), kernel, stride, padding, dilation));
}

// Checks the arguments, as the 2-D op's meta() does.
std::array<int64_t, 3> MaxPool3dSizes(const at::Tensor& input, at::IntArrayRef kernel, at::IntArrayRef stride,
                                      at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode) {
  const auto fits = [](at::IntArrayRef values) { return values.size() == 1 || values.size() == 3; };
  TORCH_CHECK(fits(kernel), "max_pool3d: kernel_size must either be a single int, or a tuple of three ints");
  TORCH_CHECK(stride.empty() || fits(stride),
              "max_pool3d: stride must either be omitted, a single int, or a tuple of three ints");
  TORCH_CHECK(fits(padding), "max_pool3d: padding must either be a single int, or a tuple of three ints");
  TORCH_CHECK(fits(dilation), "max_pool3d: dilation must be either a single int, or a tuple of three ints");
  TORCH_CHECK(input.dim() == 4 || input.dim() == 5, "non-empty 4D or 5D (batch mode) tensor expected for input");
  const AxisList axes = Sliding(AxisList(3), kernel, stride, padding, dilation);
  std::array<int64_t, 3> sizes{};
  for (int i = 0; i < 3; ++i) {
    sizes[i] = at::native::pooling_output_shape<int64_t>(input.size(i - 3), axes[i].kernel, axes[i].padding,
                                                         axes[i].stride, axes[i].dilation, ceil_mode);
  }
  const auto& [t, h, w] = std::tie(axes[0], axes[1], axes[2]);
  at::native::pool3d_shape_check(input, input.size(-4), t.kernel, h.kernel, w.kernel, t.stride, h.stride, w.stride,
                                 t.padding, h.padding, w.padding, t.dilation, h.dilation, w.dilation, input.size(-3),
                                 input.size(-2), input.size(-1), sizes[0], sizes[1], sizes[2],
                                 "max_pool3d_with_indices()");
  return sizes;
}

// This op alone keeps the channels last without a batch too.
at::Tensor NewVolumes(const at::Tensor& input, at::IntArrayRef sizes) {
  if (input.dim() == 4 && !input.is_contiguous() &&
      input.unsqueeze(0).is_contiguous(at::MemoryFormat::ChannelsLast3d)) {
    const int64_t channels = input.size(0);
    return NewTensor({channels, sizes[0], sizes[1], sizes[2]},
                     {1, sizes[1] * sizes[2] * channels, sizes[2] * channels, channels}, input.scalar_type());
  }
  return NewWithAxes(input, sizes, FormatOf(input, 3));
}

std::tuple<at::Tensor, at::Tensor> MaxPool3d(const at::Tensor& input, at::IntArrayRef kernel, at::IntArrayRef stride,
                                             at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode) {
  const at::Tensor out = NewVolumes(input, MaxPool3dSizes(input, kernel, stride, padding, dilation, ceil_mode));
  const at::Tensor indices = NewTensor(out.sizes(), out.strides(), at::kLong);
  Pool(out, indices, input, kSlidingWindow, Sliding(AxesOf(input, out, 3), kernel, stride, padding, dilation));
  return {out, indices};
}

at::Tensor MaxPool3dBackward(const at::Tensor& grad, const at::Tensor& input, at::IntArrayRef kernel,
                             at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode,
                             const at::Tensor& indices) {
  const std::array<int64_t, 3> sizes = MaxPool3dSizes(input, kernel, stride, padding, dilation, ceil_mode);
  for (int i = 0; i < 3; ++i) at::check_dim_size(grad, input.dim(), input.dim() - 3 + i, sizes[i]);
  at::Tensor grad_input = NewTensor(input.sizes(), input.scalar_type(), FormatOf(input, 3));
  PoolBackward(grad_input, grad, indices, kSlidingWindow,
               Sliding(AxesOf(input, grad, 3), kernel, stride, padding, dilation));
  return grad_input;
}

template <int kRank>
void AdaptiveMaxPool(const Prepared& prepared, const at::Tensor& input, at::IntArrayRef /*output_size*/) {
  RequireDType(input.scalar_type(), kFloats);
  Pool(prepared.output(0), prepared.output(1), input, kAdaptiveWindow, AxesOf(input, prepared.output(0), kRank));
}

template <int kRank>
void AdaptiveMaxPoolBackward(const Prepared& prepared, const at::Tensor& grad, const at::Tensor& input,
                             const at::Tensor& indices) {
  PoolBackward(prepared.output(), grad, indices, kAdaptiveWindow, AxesOf(input, grad, kRank));
}

template <int kRank>
void FractionalMaxPool(const Prepared& prepared, const at::Tensor& input, at::IntArrayRef kernel,
                       at::IntArrayRef /*output_size*/, const at::Tensor& samples) {
  RequireDType(input.scalar_type(), kFloats);
  at::native::fractional_max_pool_check_shape<kRank>(input, samples);
  const at::Tensor& out = prepared.output(0);
  if (out.numel() == 0) return;
  const AxisList axes = Sliding(AxesOf(input, out, kRank), kernel, /*stride=*/1, /*padding=*/{0}, /*dilation=*/1);
  TORCH_CHECK(std::ranges::all_of(axes, [](const auto& axis) { return axis.kernel > 0; }), "fractional_max_pool", kRank,
              "d(): kernel size should be greater than zero, but got ", kernel);
  const at::Tensor per_plane = (input.dim() == kRank + 1 ? samples.select(0, 0) : samples).contiguous();
  Check(mydev::cuda::FractionalMaxPool(Out(out), Out(prepared.output(1)), In(input), In(per_plane), axes, OpStream()));
}

// Zeros, but for `values` at the places in each plane that `indices` name.
at::Tensor ScatterToPlanes(const at::Tensor& values, const at::Tensor& indices, at::IntArrayRef plane_sizes,
                           at::MemoryFormat format, Combine combine) {
  CheckIndices(indices, values);
  at::Tensor out = NewWithAxes(values, plane_sizes, format).zero_();
  mydev::Dims strides(out.strides().begin(), out.strides().end() - plane_sizes.size());
  strides.resize(out.dim(), 0);
  const mydev::Tensor planes = Out(out).AsStrided(bridge::ToDimSpan(values.sizes()), strides);
  Scatter({planes, {{In(indices), c10::multiply_integers(plane_sizes), out.stride(-1)}}}, In(values), combine);
  return out;
}

template <int kRank>
at::Tensor FractionalMaxPoolBackward(const at::Tensor& grad, const at::Tensor& input, at::IntArrayRef /*kernel*/,
                                     at::IntArrayRef output_size, const at::Tensor& indices) {
  RequireDType(grad.scalar_type(), kFloats);
  TORCH_CHECK(grad.dim() == input.dim() && grad.dim() > kRank && grad.sizes().slice(grad.dim() - kRank) == output_size,
              "fractional_max_pool", kRank, "d_backward(): gradOutput sizes unexpected: got ", grad.sizes(),
              " for an input of ", input.sizes(), " and output_size ", output_size);
  AxesOf(input, grad, kRank);
  return ScatterToPlanes(grad, indices, input.sizes().slice(input.dim() - kRank), at::MemoryFormat::Contiguous,
                         Combine::kAdd);
}

at::Tensor Unpool(const at::Tensor& input, const at::Tensor& indices, at::IntArrayRef output_size,
                  at::MemoryFormat format) {
  const auto rank = static_cast<int64_t>(output_size.size());
  TORCH_CHECK(input.dim() == rank + 1 || input.dim() == rank + 2, "Input to max_unpooling", rank, "d should be a ",
              rank + 1, "d or ", rank + 2, "d Tensor, but got a tensor with ", input.dim(), " dimensions.");
  for (int64_t dim = 1; dim < input.dim(); ++dim) {
    TORCH_CHECK(input.size(dim) > 0, "max_unpool", rank,
                "d(): Expected input to have non-zero size for non-batch dimensions, but got ", input.sizes(),
                " with dimension ", dim, " being empty.");
  }
  return ScatterToPlanes(input, indices, output_size, format, Combine::kAssign);
}

at::Tensor Unpool2d(const at::Tensor& input, const at::Tensor& indices, at::IntArrayRef output_size) {
  TORCH_CHECK(output_size.size() == 2, "There should be exactly two elements (height, width) in output_size, but got ",
              output_size.size(), " elements.");
  return Unpool(input, indices, output_size, FormatOf(input, 2));
}

at::Tensor Unpool3d(const at::Tensor& input, const at::Tensor& indices, at::IntArrayRef output_size,
                    at::IntArrayRef stride, at::IntArrayRef padding) {
  for (const auto& [name, values] : {std::pair{"output_size", output_size}, {"stride", stride}, {"padding", padding}}) {
    TORCH_CHECK(values.size() == 3, "There should be exactly three elements (depth, height, width) in ", name,
                ", but got ", values.size(), " elements.");
  }
  TORCH_CHECK(std::ranges::min(stride) > 0, "strides should be greater than zero, but got stride: ", stride);
  return Unpool(input, indices, output_size, at::MemoryFormat::Contiguous);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddStructured<structured_max_pool2d_with_indices, 2>(table, "max_pool2d_with_indices", "out", &MaxPool2d);
  AddStructured<structured_max_pool2d_with_indices_backward>(table, "max_pool2d_with_indices_backward", "grad_input",
                                                             &MaxPool2dBackward);
  table.Add("max_pool3d_with_indices", "out", &MaxPool3d);
  table.Add("max_pool3d_with_indices_backward", "grad_input", &MaxPool3dBackward);

  AddStructured<structured_adaptive_max_pool2d, 2>(table, "adaptive_max_pool2d", "out", &AdaptiveMaxPool<2>);
  AddStructured<structured_adaptive_max_pool3d, 2>(table, "adaptive_max_pool3d", "out", &AdaptiveMaxPool<3>);
  AddStructured<structured_adaptive_max_pool2d_backward>(table, "adaptive_max_pool2d_backward", "grad_input",
                                                         &AdaptiveMaxPoolBackward<2>);
  AddStructured<structured_adaptive_max_pool3d_backward>(table, "adaptive_max_pool3d_backward", "grad_input",
                                                         &AdaptiveMaxPoolBackward<3>);

  AddStructured<structured_fractional_max_pool2d, 2>(table, "fractional_max_pool2d", "output", &FractionalMaxPool<2>);
  AddStructured<structured_fractional_max_pool3d, 2>(table, "fractional_max_pool3d", "output", &FractionalMaxPool<3>);
  table.Add("fractional_max_pool2d_backward", "grad_input", &FractionalMaxPoolBackward<2>);
  table.Add("fractional_max_pool3d_backward", "grad_input", &FractionalMaxPoolBackward<3>);

  table.Add("max_unpool2d", "out", &Unpool2d);
  table.Add("max_unpool3d", "out", &Unpool3d);
}

}  // namespace torch_mydev
