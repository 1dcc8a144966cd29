#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

constexpr int kMaxSpatialRank = 3;

// One spatial dimension of a pooling, padding or resampling op. "Input" and "output" are those of the forward op.
struct Axis {
  int32_t input_size = 0;
  int32_t output_size = 0;
  int64_t step = 0;  // The stride of the tensor that the kernel reads.

  // Sliding windows and padding.
  int32_t kernel = 1;
  int32_t stride = 1;
  int32_t padding = 0;
  int32_t dilation = 1;
  int32_t counts_padding = 0;
  int64_t divisor = 0;      // If not zero, it replaces the size of the window in an average.
  int64_t second_step = 0;  // The stride of the indices of a max pool, or within the windows of a fold.
  int64_t window_step = 0;  // The stride from one window of a fold to the next.

  // Interpolation.
  double scale = 1;  // Input elements for each output element.
  int32_t align_corners = 0;
};

struct Axes {
  Axis axes[kMaxSpatialRank];
};

}  // namespace mydev::device
