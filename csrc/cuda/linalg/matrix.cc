#include "csrc/cuda/linalg/matrix.h"

#include <algorithm>

#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {

device::Matrices AsMatrices(const Tensor& batch) {
  if (batch.rank() < 3) return AsMatrices(batch.Unsqueeze(batch.rank()));
  return {batch.data(),
          batch.stride(0),
          batch.stride(1),
          batch.stride(2),
          static_cast<int32_t>(batch.size(1)),
          static_cast<int32_t>(batch.size(2))};
}

Tensor Submatrix(const Tensor& a, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  return a.Narrow(1, row, rows).Narrow(2, column, columns);
}

Tensor Trailing(const Tensor& a, int64_t row, int64_t column) {
  return Submatrix(a, row, a.size(1) - row, column, a.size(2) - column);
}

absl::StatusOr<Tensor> Conjugated(const Tensor& a, Stream stream) {
  if (!IsComplex(a.dtype())) return a;
  MYDEV_ASSIGN_OR_RETURN(Tensor result, Empty(a.sizes(), a.dtype(), stream));
  MYDEV_RETURN_IF_ERROR(Map({"math.cuh", "conj"}, a.dtype(), result, {a}, stream));
  return result;
}

absl::Status SubtractProduct(const Tensor& c, const Tensor& a, const Tensor& b, Stream stream) {
  return Gemm(c, a, b, {.addend = c, .alpha = int64_t{-1}}, stream);
}

LaunchShape PanelLaunch(const Tensor& panel) {
  constexpr int64_t kElementsPerThread = 4;
  constexpr int64_t kBytesForReductions = 2048;
  const int64_t rows = panel.size(1), columns = panel.size(2);
  const int64_t threads =
      std::clamp<int64_t>(RoundUp(rows * columns / kElementsPerThread, 32), 32, device::kMaxPanelThreads);
  const int64_t bytes = (rows | 1) * columns * panel.element_size();
  const bool fits = bytes + kBytesForReductions <= GetEngine().properties(panel.device()).max_shared_memory_per_block;
  return {{panel.size(0)}, {threads}, fits ? bytes : 0};
}

}  // namespace mydev::cuda
