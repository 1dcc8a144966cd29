// im2col, col2im and the gradient of Tensor.unfold.
#include "csrc/cuda/spatial/fold.h"

#include <array>

#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/spatial/window.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using mydev::cuda::AxisList;

void CheckPairs(std::initializer_list<std::pair<const char*, at::IntArrayRef>> arguments) {
  for (const auto& [name, values] : arguments) {
    TORCH_CHECK(values.size() == 2, "It is expected ", name, " equals to 2, but got size ", values.size());
  }
}

AxisList WindowsOver(at::IntArrayRef image_sizes, at::IntArrayRef kernel, at::IntArrayRef dilation,
                     at::IntArrayRef padding, at::IntArrayRef stride) {
  std::array<int64_t, 2> counts{};
  for (int i = 0; i < 2; ++i) {
    counts[i] = (image_sizes[i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) / stride[i] + 1;
  }
  AxisList axes = Check(mydev::cuda::AxesBetween(bridge::ToDimSpan(image_sizes), counts, 2));
  Slide(axes, kernel, stride, padding, dilation);
  return axes;
}

// [..., channels * kernel, windows] with each of those factors as a dimension of its own.
at::Tensor AsWindows(const at::Tensor& columns, int64_t channels, const AxisList& axes) {
  return columns.unflatten(-2, {channels, axes[0].kernel, axes[1].kernel})
      .unflatten(-1, {axes[0].output_size, axes[1].output_size});
}

at::Tensor ImageToColumns(const at::Tensor& image, at::IntArrayRef kernel, at::IntArrayRef dilation,
                          at::IntArrayRef padding, at::IntArrayRef stride) {
  CheckPairs({{"kernel_size", kernel}, {"dilation", dilation}, {"padding", padding}, {"stride", stride}});
  at::native::im2col_shape_check(image, at::Tensor(), kernel[0], kernel[1], dilation[0], dilation[1], padding[0],
                                 padding[1], stride[0], stride[1]);
  const AxisList axes = WindowsOver(image.sizes().slice(image.dim() - 2), kernel, dilation, padding, stride);
  at::DimVector sizes(image.sizes().slice(0, image.dim() - 3));
  sizes.append({image.size(-3) * kernel[0] * kernel[1], int64_t{axes[0].output_size} * axes[1].output_size});
  at::Tensor columns = NewTensor(sizes, image.scalar_type());
  Check(mydev::cuda::Unfold(Out(AsWindows(columns, image.size(-3), axes)), In(image), axes, OpStream()));
  return columns;
}

at::Tensor ColumnsToImage(const at::Tensor& columns, at::IntArrayRef image_sizes, at::IntArrayRef kernel,
                          at::IntArrayRef dilation, at::IntArrayRef padding, at::IntArrayRef stride) {
  CheckPairs({{"output_size", image_sizes},
              {"kernel_size", kernel},
              {"dilation", dilation},
              {"padding", padding},
              {"stride", stride}});
  at::native::col2im_shape_check(columns, at::Tensor(), image_sizes[0], image_sizes[1], kernel[0], kernel[1],
                                 dilation[0], dilation[1], padding[0], padding[1], stride[0], stride[1]);
  RequireDType(columns.scalar_type(), kFloats | kComplexes | kBools);
  const AxisList axes = WindowsOver(image_sizes, kernel, dilation, padding, stride);
  const int64_t channels = columns.size(-2) / (kernel[0] * kernel[1]);
  at::DimVector sizes(columns.sizes().slice(0, columns.dim() - 2));
  sizes.append({channels, image_sizes[0], image_sizes[1]});
  at::Tensor image = NewTensor(sizes, columns.scalar_type());
  Check(mydev::cuda::Fold(Out(image), In(AsWindows(columns, channels, axes)), axes, OpStream()));
  return image;
}

at::Tensor UnfoldBackward(const at::Tensor& grad, at::IntArrayRef input_sizes, int64_t dim, int64_t size,
                          int64_t step) {
  TORCH_CHECK_VALUE(step > 0, "step is ", step, " but must be > 0");
  RequireDType(grad.scalar_type(), kNumbers);
  at::Tensor grad_input = NewTensor(input_sizes, grad.scalar_type());
  const bool is_scalar = input_sizes.empty();
  const at::Tensor image = (is_scalar ? grad_input.unsqueeze(0) : grad_input).movedim(dim, -1);
  const at::Tensor windows = (is_scalar ? grad.unsqueeze(0) : grad).movedim(at::maybe_wrap_dim(dim, image.dim()), -1);
  TORCH_CHECK(windows.dim() > 1 && windows.size(-2) == size,
              "unfold_backward(): expected the last size of 'grad_in' to be ", size, ", but its sizes are ",
              grad.sizes());
  if (windows.numel() == 0) return grad_input.zero_();
  AxisList axes = AxesOf(image, windows.select(-2, 0), 1);
  Slide(axes, size, step, /*padding=*/{0}, /*dilation=*/1);
  Check(mydev::cuda::Fold(Out(image), In(windows), axes, OpStream()));
  return grad_input;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("im2col", "out", &ImageToColumns);
  table.Add("col2im", "out", &ColumnsToImage);
  table.Add("unfold_backward", &UnfoldBackward);
}

}  // namespace torch_mydev
