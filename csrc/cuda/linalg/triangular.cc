#include "csrc/cuda/linalg/matrix.h"

namespace mydev::cuda {

absl::Status SolveTriangular(const Tensor& a, Triangle triangle, Diagonal diagonal, const Tensor& b, Stream stream) {
  if (b.numel() == 0) return absl::OkStatus();
  const int64_t order = a.size(1);
  const bool upper = triangle == Triangle::kUpper;
  if (order <= device::kPanelWidth) {
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("triangular.cuh", "solve_triangle", a.dtype()));
    return kernel.Launch(stream, {{b.size(0) * CeilDiv(b.size(2), device::kPanelWidth)}, {device::kPanelWidth}},
                         AsMatrices(a), AsMatrices(b), upper, diagonal == Diagonal::kUnit);
  }
  struct Range {
    int64_t start, count;
  };
  const auto solve = [&](Range rows) {
    return SolveTriangular(Submatrix(a, rows.start, rows.count, rows.start, rows.count), triangle, diagonal,
                           b.Narrow(1, rows.start, rows.count), stream);
  };
  const int64_t half = FirstHalf(order);
  const Range top = {0, half}, bottom = {half, order - half};
  const Range early = upper ? bottom : top, late = upper ? top : bottom;
  MYDEV_RETURN_IF_ERROR(solve(early));
  MYDEV_RETURN_IF_ERROR(SubtractProduct(b.Narrow(1, late.start, late.count),
                                        Submatrix(a, late.start, late.count, early.start, early.count),
                                        b.Narrow(1, early.start, early.count), stream));
  return solve(late);
}

}  // namespace mydev::cuda
