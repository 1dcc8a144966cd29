#include "torch_ext/cuda/spatial/window.h"

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

int32_t Coordinate(int64_t value) {
  constexpr int64_t kLargest = int64_t{1} << 28;
  if (value < -kLargest || value > kLargest) {
    Throw(MYDEV_ERROR(kUnimplemented, "kernels take windows, strides and padding up to ", kLargest, ", not ", value));
  }
  return static_cast<int32_t>(value);
}

}  // namespace

mydev::cuda::AxisList AxesOf(const at::Tensor& input, const at::Tensor& output, int rank) {
  const int64_t leading = input.dim() - rank;
  if (leading < 0 || output.dim() != input.dim() ||
      input.sizes().slice(0, leading) != output.sizes().slice(0, leading)) {
    Throw(MYDEV_ERROR(
        kInvalidArgument,
        "Expected dimensions of the input and the output, or of their gradients, to differ only in the last ", rank,
        ", but got ", c10::str(input.sizes(), " and ", output.sizes()), "."));
  }
  return Check(mydev::cuda::AxesBetween(bridge::ToDimSpan(input.sizes()), bridge::ToDimSpan(output.sizes()), rank));
}

int32_t ForAxis(at::IntArrayRef values, size_t axis) { return Coordinate(values.at(values.size() == 1 ? 0 : axis)); }

void Slide(mydev::cuda::AxisList& axes, at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
           at::IntArrayRef dilation) {
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].kernel = ForAxis(kernel, i);
    axes[i].stride = ForAxis(stride.empty() ? kernel : stride, i);
    axes[i].padding = ForAxis(padding, i);
    axes[i].dilation = ForAxis(dilation, i);
    Coordinate(int64_t{axes[i].kernel} * axes[i].dilation);
  }
}

at::MemoryFormat FormatOf(const at::Tensor& input, int rank) {
  return input.dim() == rank + 2 ? input.suggest_memory_format() : at::MemoryFormat::Contiguous;
}

at::Tensor NewWithAxes(const at::Tensor& input, at::IntArrayRef axis_sizes, at::MemoryFormat format) {
  at::DimVector sizes(input.sizes().slice(0, input.dim() - axis_sizes.size()));
  sizes.append(axis_sizes.begin(), axis_sizes.end());
  return NewTensor(sizes, input.scalar_type(), format);
}

void Resample(const at::Tensor& out, const at::Tensor& source, const mydev::cuda::WindowType& window,
              mydev::cuda::Pass pass, const mydev::cuda::AxisList& axes) {
  Check(mydev::cuda::Resample(Out(out), In(source), window, pass, axes, OpStream()));
}

}  // namespace torch_mydev
