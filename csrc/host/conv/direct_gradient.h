// The gradient of the weights of a float32 convolution of channels-last images.
#pragma once

#include "csrc/host/conv/convolution.h"

namespace mydev::host {

// `grad` is [groups * out channels, pixels of all images]. `out` is [groups * out channels, taps, channels], with the
// channels rounded up to whole vectors.
absl::Status DenseWeightGradient(const Processor& processor, const Convolution& shape, const float* input,
                                 const float* grad, float* out);

// `grad` is channels-last, and `out` is [groups, taps].
absl::Status DepthwiseWeightGradient(const Processor& processor, const Convolution& shape, const float* input,
                                     const float* grad, float* out);

}  // namespace mydev::host
