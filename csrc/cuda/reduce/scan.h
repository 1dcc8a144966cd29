// Running totals along a dimension, and the lists of selected elements that a running count makes.
#pragma once

#include "csrc/cuda/reduce/reduce.h"

namespace mydev::cuda {

enum class ScanKind : uint8_t { kSum, kProd, kLogSumExp };

// Converts each element to out's dtype first. `out` may be the input. A tensor without dimensions counts as one row.
absl::Status Cumulate(ScanKind kind, const Tensor& input, int dim, const Tensor& out, Stream stream);
absl::Status CumulateExtreme(Extremum which, const Tensor& input, int dim, const Tensor& values, const Tensor& indices,
                             Stream stream);

// Each takes the elements that are not zero in row-major order. Only for MaskedScatter is a short list an error.
absl::Status ListNonzero(const Tensor& input, const Tensor& coordinates, Stream stream);
absl::Status MaskedSelect(const Tensor& input, const Tensor& mask, const Tensor& list, Stream stream);
absl::Status MaskedScatter(const Tensor& out, const Tensor& mask, const Tensor& list, Stream stream);

}  // namespace mydev::cuda
