// Parameters of the convolution kernels. Every convolution has three spatial dimensions here, the innermost first.
#pragma once

#include "csrc/cuda/gemm/gemm_params.h"

namespace mydev::device {

// Tap t of the window at output position p reads the input at p * stride + t * dilation - padding.
struct WindowAxis {
  Divider<int32_t> positions;
  Divider<int32_t> taps;
  int32_t input_size;
  int32_t stride;
  int32_t dilation;  // May be negative, and so may the padding: the input's gradient walks the taps backwards.
  int32_t padding;
  int64_t input_stride;
};

// An input seen as the matrix of its windows, which is never built: pixels (of the output, in all samples) by
// entries (taps, then channels). Channels are contiguous and come in whole, aligned vectors. A group spans
// fewer than 2^32 elements.
struct ImageOperand {
  const void* data;
  int64_t group_stride;
  int64_t sample_stride;
  WindowAxis axes[3];
  Divider<int32_t> channels;
  int32_t lines;
};

// A channels-last filter as the input's gradient needs it: lines are its contiguous channels, and the depth counts
// taps, then the other channels. Those are `matrix.depth_stride` apart, and fill whole tiles. A group spans fewer than
// 2^32 elements.
struct FilterOperand {
  MatrixOperand matrix;
  Divider<int32_t> channels;
  Divider<int32_t> taps[2];
  uint32_t tap_strides[3];
};

// One tensor of a direct convolution.
struct DirectTensor {
  void* data;
  int64_t outer_stride;  // Between samples, or between a group's filters.
  int64_t group_stride;
  int64_t channel_stride;
  int64_t strides[3];
};

struct DirectParams {
  DirectTensor input;
  DirectTensor filter;
  DirectTensor output;
  WindowAxis axes[3];
  Divider<int32_t> inputs_per_group;
  Divider<int32_t> outputs_per_group;
  Divider<int32_t> output_channels;
  Divider<int32_t> pixels;  // In all samples.
  Divider<int32_t> pixels_per_sample;
  bool channels_last;  // Neighbouring threads take neighbouring channels, not pixels.
};

constexpr int kDirectThreads = 256;
// A block of the filter's gradient takes this many output channels, by layout.
constexpr int kDirectChannelsAbreast = 32;
constexpr int kDirectChannelsApart = kDirectThreads / 32;

}  // namespace mydev::device
