#include "csrc/cuda/spatial/pooling.h"

#include "csrc/cuda/kernel.h"

namespace mydev::cuda {

absl::Status MaxPool(const Tensor& out, const Tensor& indices, const Tensor& input, const WindowType& window,
                     const AxisList& axes, Stream stream) {
  const Operand planes = Planes(input, out.sizes(), static_cast<int>(axes.size()));
  return Map({window.file, Instantiate("max_pool", WindowName(window, Pass::kForward, DType::kFloat32))}, input.dtype(),
             out, WithAxes({Operand::Result(indices), planes}, axes, input, out.rank()), stream);
}

absl::Status MaxPoolBackward(const Tensor& grad_input, const Tensor& grad, const Tensor& indices,
                             const WindowType& window, AxisList axes, Stream stream) {
  const int rank = static_cast<int>(axes.size());
  for (int i = 0; i < rank; ++i) axes[i].second_step = indices.strides().last(rank)[i];
  const DimSpan sizes = grad_input.sizes();
  return Map({window.file, Instantiate("max_pool_backward", WindowName(window, Pass::kBackward, DType::kFloat32))},
             grad.dtype(), grad_input,
             WithAxes({Planes(grad, sizes, rank), Planes(indices, sizes, rank)}, axes, grad, grad_input.rank()),
             stream);
}

absl::Status FractionalMaxPool(const Tensor& out, const Tensor& indices, const Tensor& input, const Tensor& samples,
                               const AxisList& axes, Stream stream) {
  const Operand planes = Planes(input, out.sizes(), static_cast<int>(axes.size()));
  return Map({"pooling.cuh", "fractional_max_pool"}, input.dtype(), out,
             WithAxes({Operand::Result(indices), planes, Planes(samples, out.sizes(), 1)}, axes, input, out.rank()),
             stream);
}

}  // namespace mydev::cuda
