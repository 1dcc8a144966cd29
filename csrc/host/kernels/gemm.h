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
  bool c_is_transposed = false;  // It is then stored as [batch, columns, rows].
};

absl::Status Multiply(const Processor& processor, const Product& product, const PanelSource& b);

// Chooses among the forms. With few rows, b is read where it lies, so weights need no copy in another layout.
absl::Status Multiply(const Processor& processor, const Product& product, const Matrices& b);

// Whether the product has so few rows that its time is that of reading b.
bool HasFewRows(const VectorKernels& kernels, const Product& product, const Matrices& b);
// Needs HasFewRows(), no row bias, and c not transposed.
absl::Status MultiplyFewRows(const Processor& processor, const Product& product, const Matrices& b);

// out[batch, rows, columns], contiguous, from matrices whose columns are contiguous.
void CopyTransposed(const Processor& processor, const Matrices& source, int64_t batch, int64_t rows, int64_t columns,
                    float* out);

}  // namespace mydev::host
