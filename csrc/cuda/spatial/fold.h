// Between an image and its sliding windows. `windows` has the image's leading dimensions, then one for each axis that
// runs within a window, then one for each axis that runs from window to window.
#pragma once

#include "csrc/cuda/spatial/window.h"

namespace mydev::cuda {

absl::Status Unfold(const Tensor& windows, const Tensor& image, const AxisList& axes, Stream stream);

// Overlaps are summed.
absl::Status Fold(const Tensor& image, const Tensor& windows, AxisList axes, Stream stream);

}  // namespace mydev::cuda
