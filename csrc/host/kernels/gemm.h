// Matrix products in float32. No result depends on the number of threads.
#pragma once

#include <cstdint>

#include "csrc/host/kernels/panels.h"
#include "csrc/host/kernels/processor.h"

namespace mydev::host {

// c[batch, rows, columns] = a[batch, rows, depth] * b[batch, depth, columns] + biases. No size is zero, and the rows
// of a and c are contiguous.
struct Product {
  int64_t batch = 1;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrices a;
  float* c;
  int64_t c_batch_stride = 0;
  int64_t c_row_stride;
  const float* row_bias = nullptr;
  const float* column_bias = nullptr;
};

// Two middling tiles at the end are faster than a full one and a thin one.
constexpr int NextTileRows(int64_t left) {
  return left >= 2 * kTileRows ? kTileRows : left <= kTileRows ? left : CeilDiv(left, 2);
}

absl::Status Multiply(const Processor& processor, const Product& product, const PanelSource& b);

// For at most kMaxStreamedRows rows, with no row bias. Reads b once, where it lies.
absl::Status MultiplyFewRows(const Processor& processor, const Product& product, const Matrices& b);

// out[batch, rows, columns], contiguous, from matrices whose columns are contiguous.
void CopyTransposed(const Processor& processor, const Matrices& source, int64_t batch, int64_t rows, int64_t columns,
                    float* out);

}  // namespace mydev::host
