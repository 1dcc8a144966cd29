// The plain reductions. An output has any strides, and keeps the reduced dimensions or drops them.
#pragma once

#include <optional>

#include "csrc/cuda/reduce/reduce_loop.h"

namespace mydev::cuda {

enum class Extremum : uint8_t { kMin, kMax };

// The size of a value with its index, in kernels.
inline constexpr int kIndexedStateBytes = 16;

// These four convert each element to out's dtype first.
absl::Status Sum(const Tensor& input, DimSet dims, const Tensor& out, Stream stream);
absl::Status NanSum(const Tensor& input, DimSet dims, const Tensor& out, Stream stream);
absl::Status Mean(const Tensor& input, DimSet dims, const Tensor& out, Stream stream);
absl::Status Prod(const Tensor& input, DimSet dims, const Tensor& out, Stream stream);

// Into a bool `out`, kMin is "all" and kMax is "any".
absl::Status Extreme(Extremum which, const Tensor& input, DimSet dims, const Tensor& out, Stream stream);
absl::Status MinMax(const Tensor& input, DimSet dims, const Tensor& min, const Tensor& max, Stream stream);
absl::Status ArgExtreme(Extremum which, const Tensor& input, DimSet dims, const std::optional<Tensor>& values,
                        const Tensor& indices, Stream stream);

absl::Status CountNonzero(const Tensor& input, DimSet dims, const Tensor& out, Stream stream);
absl::Status XorHash(const Tensor& input, DimSet dims, const Tensor& out, Stream stream);

absl::Status Variance(const Tensor& input, DimSet dims, double correction, bool take_root, const Tensor& out,
                      const std::optional<Tensor>& mean, Stream stream);

// Of one input, or of the first less the second.
absl::Status Norm(absl::Span<const Tensor> inputs, DimSet dims, device::NormParams norm, const Tensor& out,
                  Stream stream);

}  // namespace mydev::cuda
