// Float32 convolution of channels-last images, which are read where they lie. Weights are packed a block at a time.
#pragma once

#include <cstdint>

#include "csrc/host/epilogue.h"
#include "csrc/host/gemm/packing.h"
#include "csrc/host/spatial/kernels.h"

namespace mydev::host {

// A block of weights has all the taps of its channels.
inline constexpr int64_t kMaxDirectTaps = kMaxBlockDepth;

// Weights [groups, out channels, channels, taps]. One of the last three strides is 1; if it is that of the taps, each
// filter is contiguous.
struct Filters {
  const float* data;
  int64_t group_stride;
  int64_t out_stride;
  int64_t channel_stride;
  int64_t tap_stride;
};

// Of dense [batch, height, width, groups * channels] images. No size is zero.
struct DirectConvolution {
  int64_t batch;
  int64_t groups;
  int64_t channels;      // In each group.
  int64_t out_channels;  // In each group.
  Sweep sweep;
  const float* input;
  Filters filters;
  float* out;
  Epilogue epilogue;
};

absl::Status ConvolveDirectly(const Processor& processor, const DirectConvolution& convolution);

// How the threads share it: the rows are pixels, and the panels those of all groups.
Partition PartitionOf(const Processor& processor, const DirectConvolution& convolution);

}  // namespace mydev::host
