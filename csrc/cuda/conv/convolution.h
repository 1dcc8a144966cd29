// Convolutions of one to three dimensions. Shapes are PyTorch's, [samples, channels, ...] and [outputs, inputs of a
// group, ...], and already checked; strides may be any. A transposed convolution is the gradient of a plain one.
#pragma once

#include <cstdint>
#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct ConvolutionOptions {
  DimSpan stride;
  DimSpan padding;
  DimSpan dilation;
  int64_t groups = 1;
  bool allow_tf32 = false;
};

absl::Status Convolution(const Tensor& out, const Tensor& input, const Tensor& weight,
                         const std::optional<Tensor>& bias, const ConvolutionOptions& options, Stream stream);

// Whether each gradient would make its own channels-last copy of `grad_output`, so that the caller had better make one.
bool PacksForBothGradients(const Tensor& grad_output, const Tensor& weight, const ConvolutionOptions& options);

// `bias`, for transposed convolutions, is added to the result.
absl::Status ConvolutionInputGradient(const Tensor& grad_input, const Tensor& grad_output, const Tensor& weight,
                                      const std::optional<Tensor>& bias, const ConvolutionOptions& options,
                                      Stream stream);

absl::Status ConvolutionWeightGradient(const Tensor& grad_weight, const Tensor& grad_output, const Tensor& input,
                                       const ConvolutionOptions& options, Stream stream);

}  // namespace mydev::cuda
