// Two-dimensional convolution of contiguous [batch, channels, height, width] images, as matrix products.
#pragma once

#include <cstdint>

#include "csrc/host/conv/im2col.h"

namespace mydev::host {

// No size is zero.
struct Convolution {
  int64_t batch;
  int64_t groups;
  int64_t channels;      // In each group.
  int64_t out_channels;  // In each group.
  Sweep sweep;
  // Of the last three dimensions of the weights: [channels, height, width] or [height, width, channels].
  PatchOrder order = PatchOrder::kTapsInner;
};

// The plan multiplies one group's weights by its images.
using ConvolutionCandidate =
    Candidate<Convolution, absl::Status (*)(const Processor&, const Convolution&, const Gemm&, const Images&)>;

const ConvolutionCandidate& ChooseConvolution(const InstructionSet& isa, const Convolution& shape);

// `bias` may be null.
absl::Status Convolve(const Processor& processor, const Convolution& shape, TypedPointer input, TypedPointer weight,
                      const float* bias, float* out);

// Whether it is depthwise, with planes so large that vectors along their rows beat a change of layout.
bool SuitsPlanes(const InstructionSet& isa, const Convolution& shape);
void ConvolvePlanes(const Processor& processor, const Convolution& shape, const float* input, const float* weight,
                    const float* bias, float* out);

// `grad` is laid out as [out channels, batch, height, width].
absl::Status WeightGradient(const Processor& processor, const Convolution& shape, TypedPointer input, TypedPointer grad,
                            float* out);

}  // namespace mydev::host
