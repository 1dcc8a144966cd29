// Sorting, and what reads sorted rows. All work along the last dimension, which must exist.
#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// The start of each row's stable order, as much as `values` and `indices` hold. NaN is the largest value.
absl::Status Sort(const Tensor& input, bool descending, const Tensor& values, const Tensor& indices, Stream stream);

enum class Statistic : uint8_t { kRank, kMedian, kNanMedian, kMode };

// One element of each row, into outputs whose last size is 1. `rank` counts from 0 and matters only for kRank.
absl::Status PickSorted(Statistic statistic, int64_t rank, const Tensor& input, const Tensor& values,
                        const Tensor& indices, Stream stream);

// The rows of `sorted` are broadcast to those of `values`, which have the same dtype.
absl::Status SearchSorted(const Tensor& sorted, const Tensor& values, bool right, const Tensor& out, Stream stream);

}  // namespace mydev::cuda
