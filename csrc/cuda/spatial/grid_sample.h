#pragma once

#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/spatial/grid_sample_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct GridOptions {
  device::Interpolation interpolation;
  device::Outside outside;
  bool align_corners;
};

// In 2-D or 3-D. All tensors have one dtype.
absl::Status GridSample(const Tensor& out, const Tensor& input, const Tensor& grid, const GridOptions& options,
                        Stream stream);

// `grad_grid` is contiguous. `grad_input` is added to, in no fixed order: it is contiguous and of the compute type.
absl::Status GridSampleBackward(const std::optional<Tensor>& grad_input, const Tensor& grad_grid, const Tensor& grad,
                                const Tensor& input, const Tensor& grid, const GridOptions& options, Stream stream);

}  // namespace mydev::cuda
