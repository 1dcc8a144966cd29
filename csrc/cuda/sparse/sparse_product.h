// Products of sparse and dense matrices. All tensors are contiguous. A bad index is logged as a device error.
// Results have the factors' compute type, so that a scale or a mean cannot come after an overflow.
#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// The indices have one dtype. Within a row, columns may repeat and come in any order.
struct CompressedRows {
  Tensor starts;
  Tensor columns;
  Tensor values;
  int64_t width;
};

// That along the last dimension `starts` rises from 0 to `entries`.
absl::Status CheckStarts(const Tensor& starts, int64_t entries, Stream stream);
absl::Status CheckSparseIndices(const Tensor& indices, int64_t size, Stream stream);

absl::Status SparseTimesDense(const CompressedRows& matrix, const Tensor& dense, const Tensor& out, Stream stream);

// The same with the largest or least term in place of each sum. `chosen` gets its entry, or for an empty row their
// count.
absl::Status ExtremeTerms(const CompressedRows& matrix, const Tensor& dense, bool largest, const Tensor& out,
                          const Tensor& chosen, Stream stream);

// Sets the values of `out` to those elements of `left` times the transpose of `right`. All may have one batch shape.
absl::Status SampledProduct(const Tensor& left, const Tensor& right, const CompressedRows& out, Stream stream);

}  // namespace mydev::cuda
