#include "csrc/cuda/linalg/matrix.h"

namespace mydev::cuda {
namespace {

// `a` is some columns, from their diagonal down. The first is number `first` of the matrix.
absl::Status FactorCholeskyColumns(const Tensor& a, int64_t first, const Tensor& info, Stream stream) {
  const int64_t columns = a.size(2);
  if (columns <= device::kPanelWidth) {
    const Tensor square = a.Narrow(1, 0, columns);
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("cholesky.cuh", "factor_cholesky", a.dtype()));
    MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, {{a.size(0)}, {device::kPanelWidth}}, AsMatrices(square),
                                        AsMatrices(info), static_cast<int32_t>(first)));
    if (a.size(1) == columns) return absl::OkStatus();
    MYDEV_ASSIGN_OR_RETURN(const Tensor factor, Conjugated(square, stream));
    return SolveTriangular(factor, Triangle::kLower, Diagonal::kStored, Trailing(a, columns, 0).Transpose(1, 2),
                           stream);
  }
  const int64_t half = FirstHalf(columns);
  const Tensor left = a.Narrow(2, 0, half), right = Trailing(a, half, half);
  MYDEV_RETURN_IF_ERROR(FactorCholeskyColumns(left, first, info, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor adjoint,
                         Conjugated(left.Narrow(1, half, columns - half).Transpose(1, 2), stream));
  MYDEV_RETURN_IF_ERROR(SubtractProduct(right, Trailing(left, half, 0), adjoint, stream));
  return FactorCholeskyColumns(right, first + half, info, stream);
}

}  // namespace

absl::Status FactorCholesky(const Tensor& a, const Tensor& info, Stream stream) {
  return FactorCholeskyColumns(a, 0, info, stream);
}

}  // namespace mydev::cuda
