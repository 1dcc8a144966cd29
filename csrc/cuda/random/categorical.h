// Choosing among the columns of each row of a matrix.
#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/kernels/philox_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

inline constexpr std::string_view kBadWeight =
    "invalid multinomial distribution (probability tensor contains either `inf`, `nan` or element < 0)";
inline constexpr std::string_view kZeroWeights = "invalid multinomial distribution (sum of probabilities <= 0)";

// Fills each row of `out` with distinct columns, drawn by weight. `random` must have one block for each subsequence.
absl::Status SampleWithoutReplacement(const Tensor& weights, const device::PhiloxState& random, const Tensor& out,
                                      Stream stream);

// Divides float32 logits by the temperature, and sets to minus infinity first those below the kth largest, and then the
// least likely for as long as their probabilities sum to at most 1 - top_p. The likeliest always stays.
absl::Status TruncateLogits(const Tensor& logits, double temperature, int64_t top_k, double top_p, const Tensor& out,
                            Stream stream);

}  // namespace mydev::cuda
