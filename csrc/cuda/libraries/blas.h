// GEMMs by cuBLASLt, in its own terms: D = epilogue(alpha * op(A) op(B) + beta * C), all column-major.
#pragma once

#include <cstdint>
#include <memory>

#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/cuda/libraries/blas_api.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Alignments are reported up to this many bytes. So the plan, and with it the rounding, does not depend on where the
// allocator put a tensor.
inline constexpr uint32_t kBlasAlignment = 16;

// A batch of matrices as they lie in memory.
struct BlasMatrix {
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  lt::Operation operation;
  uint32_t alignment;
};

// Everything that decides the plan. It is compared as bytes, so it has no padding.
struct BlasProblem {
  BlasMatrix a;
  BlasMatrix b;
  BlasMatrix d;  // C has the same layout.
  int64_t batches;
  lt::DataType operand_type;
  lt::DataType result_type;
  lt::Compute compute;
  lt::Epilogue epilogue;
};

struct BlasOperands {
  ScalarBytes alpha;  // Both in the type of the sums.
  ScalarBytes beta;
  const void* a;
  const void* b;
  const void* bias;  // Aligned to kBlasAlignment, or null.
  void* d;           // Also C.
};

class BlasPlan;

// Cached. Null if there is no library, or it has no algorithm for the problem.
absl::StatusOr<std::shared_ptr<BlasPlan>> FindBlasPlan(const BlasProblem& problem, Stream stream);

// False if the library declines after all, in which case nothing was queued.
absl::StatusOr<bool> RunBlasPlan(BlasPlan& plan, const BlasOperands& operands, Stream stream);

}  // namespace mydev::cuda
