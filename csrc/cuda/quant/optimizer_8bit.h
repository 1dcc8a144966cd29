#pragma once

#include "absl/types/span.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/quant/optimizer_8bit_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Contiguous tensors of the sizes and types that device::QuantizedState needs.
struct StateTensors {
  Tensor codes;
  Tensor scales;
  Tensor codebook;
};

// Updates `parameter`, which may have any strides, and the states that the rule has.
absl::Status Step8Bit(const Tensor& parameter, const Tensor& gradient, absl::Span<const StateTensors> states,
                      const device::UpdateOptions& options, Stream stream);

}  // namespace mydev::cuda
