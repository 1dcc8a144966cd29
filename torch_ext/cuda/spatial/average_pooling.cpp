#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/avg_pool2d_meta.h>
#include <ATen/ops/avg_pool3d_backward_meta.h>
#include <ATen/ops/avg_pool3d_meta.h>

#include "csrc/cuda/spatial/pooling.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/spatial/window.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using mydev::cuda::AxisList;
using mydev::cuda::kAdaptiveWindow;
using mydev::cuda::kSlidingWindow;
using mydev::cuda::Pass;

AxisList Averaging(AxisList axes, at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
                   bool counts_padding, std::optional<int64_t> divisor) {
  Slide(axes, kernel, stride, padding, /*dilation=*/1);
  for (mydev::cuda::Axis& axis : axes) {
    axis.counts_padding = counts_padding;
    axis.divisor = divisor ? 1 : 0;
  }
  if (divisor) axes[0].divisor = *divisor;
  return axes;
}

template <int kRank>
void AveragePool(const Prepared& prepared, const at::Tensor& input, at::IntArrayRef kernel, at::IntArrayRef stride,
                 at::IntArrayRef padding, bool /*ceil_mode*/, bool counts_padding, std::optional<int64_t> divisor) {
  RequireDType(input.scalar_type(), kFloats | DTypeSet{at::kLong});
  const at::Tensor& out = prepared.output();
  Resample(out, input, kSlidingWindow, Pass::kForward,
           Averaging(AxesOf(input, out, kRank), kernel, stride, padding, counts_padding, divisor));
}

template <int kRank>
void AveragePoolBackward(const Prepared& prepared, const at::Tensor& grad, const at::Tensor& input,
                         at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding, bool /*ceil_mode*/,
                         bool counts_padding, std::optional<int64_t> divisor) {
  RequireDType(grad.scalar_type(), kFloats);
  Resample(prepared.output(), grad, kSlidingWindow, Pass::kBackward,
           Averaging(AxesOf(input, grad, kRank), kernel, stride, padding, counts_padding, divisor));
}

// The CPU keeps channels last only in 2-D.
at::MemoryFormat AdaptiveFormat(const at::Tensor& input, int rank) {
  return rank == 2 ? FormatOf(input, rank) : at::MemoryFormat::Contiguous;
}

void CheckAdaptiveInput(const at::Tensor& input, int rank) {
  TORCH_CHECK(input.dim() == rank + 1 || input.dim() == rank + 2, "adaptive_avg_pool", rank, "d(): Expected ", rank + 1,
              "D or ", rank + 2, "D tensor, but got ", input.sizes());
  for (int64_t dim = rank == 2 ? input.dim() - 2 : 1; dim < input.dim(); ++dim) {
    TORCH_CHECK(input.size(dim) > 0, "adaptive_avg_pool", rank,
                "d(): Expected input to have non-zero size for non-batch dimensions, but input has sizes ",
                input.sizes(), " with dimension ", dim, " being empty");
  }
  RequireDType(input.scalar_type(), kFloats);
}

template <int kRank>
at::Tensor AdaptiveAveragePool(const at::Tensor& input, at::IntArrayRef output_size) {
  TORCH_CHECK(output_size.size() == kRank, "adaptive_avg_pool", kRank, "d: output_size must be ", kRank);
  CheckAdaptiveInput(input, kRank);
  at::Tensor out = NewWithAxes(input, output_size, AdaptiveFormat(input, kRank));
  Resample(out, input, kAdaptiveWindow, Pass::kForward, AxesOf(input, out, kRank));
  return out;
}

template <int kRank>
at::Tensor AdaptiveAveragePoolBackward(const at::Tensor& grad, const at::Tensor& input) {
  at::native::adaptive_pool_empty_output_check(
      grad, kRank == 2 ? "adaptive_avg_pool2d_backward" : "adaptive_avg_pool3d_backward");
  CheckAdaptiveInput(input, kRank);
  at::Tensor grad_input = NewTensor(input.sizes(), input.scalar_type(), AdaptiveFormat(input, kRank));
  Resample(grad_input, grad, kAdaptiveWindow, Pass::kBackward, AxesOf(input, grad, kRank));
  return grad_input;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddStructured<structured_avg_pool2d>(table, "avg_pool2d", "out", &AveragePool<2>);
  AddStructured<structured_avg_pool3d>(table, "avg_pool3d", "out", &AveragePool<3>);
  AddStructured<structured_avg_pool2d_backward>(table, "avg_pool2d_backward", "grad_input", &AveragePoolBackward<2>);
  AddStructured<structured_avg_pool3d_backward>(table, "avg_pool3d_backward", "grad_input", &AveragePoolBackward<3>);

  table.Add("_adaptive_avg_pool2d", &AdaptiveAveragePool<2>);
  table.Add("_adaptive_avg_pool3d", &AdaptiveAveragePool<3>);
  table.Add("_adaptive_avg_pool2d_backward", &AdaptiveAveragePoolBackward<2>);
  table.Add("_adaptive_avg_pool3d_backward", &AdaptiveAveragePoolBackward<3>);
  table.Add("adaptive_avg_pool2d.out", OutByCopy("_adaptive_avg_pool2d"));
  table.Add("adaptive_avg_pool3d.out", OutByCopy("_adaptive_avg_pool3d"));
  table.Add("adaptive_avg_pool3d_backward.grad_input", OutByCopy("_adaptive_avg_pool3d_backward"));
}

}  // namespace torch_mydev
