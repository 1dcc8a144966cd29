#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/sort/sort_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Sort() for long rows. The three tensors are contiguous and share no memory.
absl::Status RadixSort(const Tensor& rows, const device::KeyOrder& order, const Tensor& values, const Tensor& indices,
                       Stream stream);

}  // namespace mydev::cuda
