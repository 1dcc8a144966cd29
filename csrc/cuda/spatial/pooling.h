// Max pooling. Average pooling is Resample over the same windows.
#pragma once

#include "csrc/cuda/spatial/window.h"

namespace mydev::cuda {

inline constexpr WindowType kSlidingWindow{"pooling.cuh", "SlidingWindow"};
inline constexpr WindowType kAdaptiveWindow{"pooling.cuh", "AdaptiveWindow"};

absl::Status MaxPool(const Tensor& out, const Tensor& indices, const Tensor& input, const WindowType& window,
                     const AxisList& axes, Stream stream);

absl::Status MaxPoolBackward(const Tensor& grad_input, const Tensor& grad, const Tensor& indices,
                             const WindowType& window, AxisList axes, Stream stream);

// `samples` is contiguous, with the input's leading dimensions and then one number for each axis.
absl::Status FractionalMaxPool(const Tensor& out, const Tensor& indices, const Tensor& input, const Tensor& samples,
                               const AxisList& axes, Stream stream);

}  // namespace mydev::cuda
