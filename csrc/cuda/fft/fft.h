// Discrete Fourier transforms of any length, in O(n log n).
#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct FftOptions {
  int dim;
  bool inverse = false;
  double scale = 1;
};

// Transforms along one dimension, in float32 or float64. `out` may be `input` itself.
// One of the two may be real. It then gives the length, and the other need hold only the first half of the spectrum.
absl::Status Fft(const Tensor& input, const FftOptions& options, const Tensor& out, Stream stream);

}  // namespace mydev::cuda
