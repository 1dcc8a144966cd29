// Launches the functions of window.cuh. The last dimensions of both tensors are the axes, one to three; those
// before them are the same in both.
#pragma once

#include <string_view>
#include <vector>

#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/spatial/window_params.h"

namespace mydev::cuda {

using device::Axis;
using AxisList = absl::InlinedVector<Axis, device::kMaxSpatialRank>;

// Axes with the last `rank` sizes of a forward op's input and output.
absl::StatusOr<AxisList> AxesBetween(DimSpan input_sizes, DimSpan output_sizes, int rank);

struct WindowType {
  std::string_view file;  // The name of a device file.
  std::string_view name;  // A template over the type of its weights.
};

enum class Pass : uint8_t { kForward, kBackward };

// The window as a type in kernels that compute on `dtype`.
std::string WindowName(const WindowType& window, Pass pass, DType dtype);

// The first element of each plane of `source`, repeated over the last `rank` of `sizes`.
Operand Planes(const Tensor& source, DimSpan sizes, int rank);

// `operands`, then the axes with the strides of `source`, then a coordinate for each axis of a loop of `loop_rank`.
std::vector<Operand> WithAxes(std::vector<Operand> operands, const AxisList& axes, const Tensor& source, int loop_rank);

// Weighted sums over the windows. A backward pass reads the output's gradient and writes the input's.
absl::Status Resample(const Tensor& out, const Tensor& source, const WindowType& window, Pass pass,
                      const AxisList& axes, Stream stream);

// The forward pass for windows of one element.
absl::Status Pick(const Tensor& out, const Tensor& source, const WindowType& window, const AxisList& axes,
                  Stream stream);

}  // namespace mydev::cuda
