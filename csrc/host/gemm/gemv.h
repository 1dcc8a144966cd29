// GEMV, and products of so few rows that their time is that of reading b.
#pragma once

#include "csrc/host/gemm/gemm.h"
#include "csrc/host/gemm/kernels.h"

namespace mydev::host {

inline bool FitsGemv(const Gemm& gemm) {
  return gemm.row_bias == nullptr && !gemm.c_is_transposed && (gemm.rows <= kGemvRows || gemm.b.column_stride != 1);
}

// Needs FitsGemv().
absl::Status Gemv(const Processor& processor, const Gemm& gemm);

}  // namespace mydev::host
