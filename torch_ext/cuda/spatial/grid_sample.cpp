#include "csrc/cuda/spatial/grid_sample.h"

#include <ATen/Context.h>
#include <ATen/OpMathType.h>

#include <array>

#include "torch_ext/aten/checks.h"
#include "torch_ext/aten/compat.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

mydev::cuda::GridOptions CheckedOptions(int rank, const at::Tensor& input, const at::Tensor& grid,
                                        int64_t interpolation, int64_t padding, bool align_corners) {
  at::native::check_grid_sampler_common(input, grid);
  if (rank == 2) {
    at::native::check_grid_sampler_2d(input, grid);
  } else {
    compat::CheckGridSampler3d(input, grid, interpolation);
  }
  TORCH_CHECK(interpolation >= 0 && interpolation <= 2 && padding >= 0 && padding <= 2,
              "grid_sampler(): interpolation_mode and padding_mode must be 0, 1 or 2, but got ", interpolation, " and ",
              padding);
  TORCH_CHECK(input.scalar_type() == grid.scalar_type(), "expected scalar type ", input.scalar_type(), " but found ",
              grid.scalar_type());
  RequireDType(input.scalar_type(), kFloats);
  return {static_cast<mydev::device::Interpolation>(interpolation), static_cast<mydev::device::Outside>(padding),
          align_corners};
}

at::DimVector OutputSizes(const at::Tensor& input, const at::Tensor& grid) {
  at::DimVector sizes(grid.sizes().slice(0, grid.dim() - 1));
  sizes.insert(sizes.begin() + 1, input.size(1));
  return sizes;
}

template <int kRank>
at::Tensor GridSample(const at::Tensor& input, const at::Tensor& grid, int64_t interpolation, int64_t padding,
                      bool align_corners) {
  const auto options = CheckedOptions(kRank, input, grid, interpolation, padding, align_corners);
  at::Tensor out = NewTensor(OutputSizes(input, grid), input.scalar_type());
  Check(mydev::cuda::GridSample(Out(out), In(input), In(grid), options, OpStream()));
  return out;
}

template <int kRank>
std::tuple<at::Tensor, at::Tensor> GridSampleBackward(const at::Tensor& grad, const at::Tensor& input,
                                                      const at::Tensor& grid, int64_t interpolation, int64_t padding,
                                                      bool align_corners, std::array<bool, 2> wanted) {
  const auto options = CheckedOptions(kRank, input, grid, interpolation, padding, align_corners);
  const at::DimVector sizes = OutputSizes(input, grid);
  TORCH_CHECK(grad.sizes() == at::IntArrayRef(sizes) && grad.scalar_type() == input.scalar_type(),
              "grid_sampler(): expected grad_output to have the input's dtype and sizes ", at::IntArrayRef(sizes),
              ", but got ", grad.scalar_type(), " and ", grad.sizes());
  at::Tensor sums;
  if (wanted[0]) {
    if (at::globalContext().deterministicAlgorithms() && !at::globalContext().deterministicAlgorithmsWarnOnly()) {
      Throw(MYDEV_ERROR(kUnimplemented, "its kernel adds in any order, and deterministic algorithms were asked for"));
    }
    at::globalContext().alertNotDeterministic(mydev::Cat("grid_sampler_", kRank, "d_backward"));
    sums = NewTensor(input.sizes(), at::toOpMathType(input.scalar_type())).zero_();
  }
  const at::Tensor grad_grid = NewTensor(grid.sizes(), grid.scalar_type());
  Check(mydev::cuda::GridSampleBackward(wanted[0] ? std::optional(Out(sums)) : std::nullopt, Out(grad_grid), In(grad),
                                        In(input), In(grid), options, OpStream()));
  return {wanted[0] ? sums.to(input.scalar_type()) : sums, grad_grid};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("grid_sampler_2d", &GridSample<2>);
  table.Add("grid_sampler_3d", &GridSample<3>);
  table.Add("grid_sampler_2d_backward", &GridSampleBackward<2>);
  table.Add("grid_sampler_3d_backward", &GridSampleBackward<3>);
}

}  // namespace torch_mydev
