// Copies and fills on one device, and the way in and out for kernels that need contiguous memory.
#pragma once

#include "absl/functional/function_ref.h"
#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Broadcasts and converts `from`.
absl::Status Copy(const Tensor& to, const Tensor& from, Stream stream);
absl::Status Fill(const Tensor& out, const Scalar& value, Stream stream);

// `input` itself if it is contiguous (and of this dtype), else such a copy.
absl::StatusOr<Tensor> Contiguous(const Tensor& input, Stream stream);
absl::StatusOr<Tensor> Contiguous(const Tensor& input, DType dtype, Stream stream);

// Has `write` fill a contiguous tensor of `dtype`: `out` itself, or a temporary that is then copied to it.
absl::Status WriteContiguous(const Tensor& out, DType dtype, Stream stream,
                             absl::FunctionRef<absl::Status(const Tensor&)> write);

}  // namespace mydev::cuda
