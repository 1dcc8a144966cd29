// Matrix products, summed in float32 and rounded once. No result depends on the number of threads.
#pragma once

#include <cstdint>

#include "csrc/host/instruction_set.h"
#include "csrc/host/processor.h"

namespace mydev::host {

// A batch of matrices in which either rows or columns are contiguous.
struct Matrices {
  TypedPointer data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;

  TypedPointer At(int64_t batch, int64_t row, int64_t column) const {
    return data + (batch * batch_stride + row * row_stride + column * column_stride);
  }
  Matrices Transposed() const { return {data, batch_stride, column_stride, row_stride}; }
};

// c[batch, rows, columns] = a[batch, rows, depth] * b[batch, depth, columns] + biases. No size is zero, and the rows
// of a and c are contiguous.
struct Gemm {
  int64_t batch = 1;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrices a;
  Matrices b;
  MutablePointer c;
  int64_t c_batch_stride = 0;
  int64_t c_row_stride;
  const float* row_bias = nullptr;
  const float* column_bias = nullptr;
  bool c_is_transposed = false;  // It is then stored as [batch, columns, rows].
};

using GemmCandidate = Candidate<Gemm, absl::Status (*)(const Processor&, const Gemm&)>;

const GemmCandidate& ChooseGemm(const InstructionSet& isa, const Gemm& gemm);

inline absl::Status Multiply(const Processor& processor, const Gemm& gemm) {
  return ChooseGemm(*processor.isa, gemm).plan(processor, gemm);
}

// out[batch, rows, columns], contiguous, from matrices whose columns are contiguous.
void CopyTransposed(const Processor& processor, const Matrices& source, int64_t batch, int64_t rows, int64_t columns,
                    float* out);

}  // namespace mydev::host
