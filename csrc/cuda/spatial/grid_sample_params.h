#pragma once

#include "csrc/cuda/spatial/window_params.h"

namespace mydev::device {

// Both in PyTorch's numbering.
enum class Interpolation : int32_t { kLinear, kNearest, kCubic };
enum class Outside : int32_t { kZeros, kBorder, kReflection };

// The first axis is the width, as in a grid.
struct GridSampling {
  int32_t sizes[kMaxSpatialRank];
  int64_t strides[kMaxSpatialRank];
  int64_t channels;
  int64_t input_channel_stride;
  int64_t output_channel_stride;
  int64_t grid_axis_stride;
  Outside outside;
  int32_t align_corners;
  int32_t wants_grad_input;
};

}  // namespace mydev::device
