#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/linalg/matrix.h"

namespace mydev::cuda {

absl::Status FactorLdl(const Tensor& a, bool hermitian, const Tensor& pivots, const Tensor& info, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("ldl.cuh", "factor_ldl", a.dtype()));
  return LaunchOnPanel(kernel, a, stream, AsMatrices(pivots), AsMatrices(info), hermitian);
}

absl::Status SolveLdl(const Tensor& factors, bool hermitian, const Tensor& pivots, const Tensor& b, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink bad_pivot,
                         GetErrorSink(stream, absl::StatusCode::kInvalidArgument,
                                      "pivots must be between 1 and $1, or equal pairs of their negatives, but one is "
                                      "$0. Pass those that ldl_factor returned."));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("ldl.cuh", "solve_ldl", b.dtype()));
  return kernel.Launch(stream, {{b.size(0) * b.size(2)}, {32}}, AsMatrices(factors), AsMatrices(pivots), AsMatrices(b),
                       hermitian, bad_pivot);
}

}  // namespace mydev::cuda
