// Ops that only put elements in another order.
#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct CopyPair {
  Tensor to;
  Tensor from;  // Of the same sizes.
};

// Dozens of copies for each launch, in no particular order. Those that convert are launched singly.
absl::Status CopyMany(absl::Span<const CopyPair> copies, Stream stream);

absl::Status Flip(const Tensor& out, const Tensor& input, DimSpan dims, Stream stream);

}  // namespace mydev::cuda
