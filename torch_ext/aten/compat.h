// Where PyTorch's releases differ.
#pragma once

#include <ATen/native/GridSamplerUtils.h>
#include <ATen/native/Padding.h>
#include <torch/headeronly/version.h>

#define MYDEV_TORCH_SINCE(major, minor) (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

// Named tensors were removed, and with them the last parameter of MetaBase::set_output_*.
#if __has_include(<ATen/core/Dimname.h>)
#define MYDEV_NAMES_PARAMETER , at::DimnameList names
#define MYDEV_NAMES_ARGUMENT , names
#else
#define MYDEV_NAMES_PARAMETER
#define MYDEV_NAMES_ARGUMENT
#endif

#if __has_include(<ATen/core/GraphImplInterface.h>)
#define MYDEV_HAS_ACCELERATOR_GRAPH
#endif

namespace torch_mydev::compat {

inline void CheckGridSampler3d(const at::Tensor& input, const at::Tensor& grid,
                               [[maybe_unused]] int64_t interpolation) {
#if MYDEV_TORCH_SINCE(2, 15)
  at::native::check_grid_sampler_3d(input, grid);
#else
  at::native::check_grid_sampler_3d(input, grid, interpolation);  // Refuses bicubic.
#endif
}

inline void CheckPadding2d(const at::Tensor& input, at::IntArrayRef padding) {
#if MYDEV_TORCH_SINCE(2, 15)
  at::native::padding::check_valid_input(input, padding, 2);
#else
  at::native::padding::check_valid_input<2>(input, padding);
#endif
}

}  // namespace torch_mydev::compat
