#include "csrc/cuda/spatial/grid_sample.h"

#include <array>

#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/spatial/window.h"

namespace mydev::cuda {
namespace {

// The loop runs over the batch and the output's axes.
Tensor Points(const Tensor& grid) { return grid.Select(grid.rank() - 1, 0); }

Operand Images(const Tensor& input, const Tensor& grid) {
  return Planes(input, Points(grid).sizes(), input.rank() - 1);
}

absl::Status ForEachPoint(std::string_view function, const Tensor& out, const Tensor& input, const Tensor& grid,
                          const GridOptions& options, std::vector<Operand> gradients, bool wants_grad_input,
                          Stream stream) {
  const int rank = input.rank() - 2;
  MYDEV_ASSIGN_OR_RETURN(const AxisList axes, AxesBetween(input.sizes(), out.sizes(), rank));
  device::GridSampling sampling{};
  for (int axis = 0; axis < rank; ++axis) {
    sampling.sizes[axis] = axes[rank - 1 - axis].input_size;
    sampling.strides[axis] = input.stride(input.rank() - 1 - axis);
  }
  sampling.channels = input.size(1);
  sampling.input_channel_stride = input.stride(1);
  sampling.output_channel_stride = out.stride(1);
  sampling.grid_axis_stride = grid.strides().back();
  sampling.outside = options.outside;
  sampling.align_corners = options.align_corners;
  sampling.wants_grad_input = wants_grad_input;

  std::vector<Operand> operands = std::move(gradients);
  operands.insert(operands.begin(),
                  {Operand::Address(out.Select(1, 0)), Images(input, grid), Operand::Address(Points(grid))});
  operands.push_back(Operand::Struct("GridSampling", sampling));
  constexpr std::array kTaps{2, 1, 4};
  return ForEach({"grid_sample.cuh", Instantiate(function, kTaps[static_cast<int>(options.interpolation)], rank)},
                 input.dtype(), Points(grid).sizes(), operands, stream);
}

}  // namespace

absl::Status GridSample(const Tensor& out, const Tensor& input, const Tensor& grid, const GridOptions& options,
                        Stream stream) {
  return ForEachPoint("grid_sample", out, input, grid, options, {}, /*wants_grad_input=*/false, stream);
}

absl::Status GridSampleBackward(const std::optional<Tensor>& grad_input, const Tensor& grad_grid, const Tensor& grad,
                                const Tensor& input, const Tensor& grid, const GridOptions& options, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Tensor packed, Contiguous(input, stream));
  const Tensor sums = grad_input.value_or(packed.Reinterpret(ComputeType(input.dtype())));
  return ForEachPoint("grid_sample_backward", grad, packed, grid, options,
                      {Images(sums, grid), Operand::Address(Points(grad_grid))}, grad_input.has_value(), stream);
}

}  // namespace mydev::cuda
