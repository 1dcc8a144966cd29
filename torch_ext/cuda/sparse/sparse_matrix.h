// A sparse matrix of any layout, in the one form that the kernels take. Nothing here waits for the device.
// Products of halves are float32, for the caller to scale and then round.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/cuda/sparse/sparse_product.h"

namespace torch_mydev {

// Compressed rows, in which columns may repeat.
struct SparseMatrix {
  static SparseMatrix Of(const at::Tensor& sparse, bool transposed = false);
  static SparseMatrix FromEntries(const at::Tensor& rows, const at::Tensor& columns, const at::Tensor& values,
                                  int64_t height, int64_t width, bool rows_are_sorted);

  mydev::cuda::CompressedRows Operand() const;
  at::Tensor Times(const at::Tensor& dense) const;

  at::Tensor starts;
  at::Tensor columns;
  at::Tensor values;
  int64_t width;
};

// The row of each entry, as int64, from the checked starts of the rows. Both may have batch dimensions.
at::Tensor RowsOfEntries(const at::Tensor& starts, int64_t entries);

// The indices as int64. One that is not in [0, size) is a device error.
at::Tensor CheckedIndices(const at::Tensor& indices, int64_t size);

// The elements of `left` times `right` that the CSR tensor `pattern` holds, in its order. All have one batch shape.
at::Tensor SampledValues(const at::Tensor& pattern, const at::Tensor& left, const at::Tensor& right);

}  // namespace torch_mydev
