#include <algorithm>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/linalg/matrix.h"

namespace mydev::cuda {
namespace {

// The depth of the largest updates. With a bound, their triangular solves add a fixed number of launches to each panel.
constexpr int64_t kMaxLuUpdate = 256;

absl::Status SwapRowsFrom(int64_t first, const Tensor& a, const Tensor& pivots, bool undo, Stream stream) {
  constexpr int64_t kThreads = 64;
  if (a.numel() == 0) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink bad_pivot,
                         GetErrorSink(stream, absl::StatusCode::kInvalidArgument,
                                      "pivots must be between 1 and LU.size(-2) inclusive, which is $1, but one is $0. "
                                      "Pass those that lu_factor returned."));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("lu.cuh", "swap_rows", BitsType(a.element_size())));
  const int64_t columns = a.size(0) * a.size(2);
  return kernel.Launch(stream, {{CeilDiv(columns, kThreads)}, {kThreads}}, AsMatrices(a), columns, AsMatrices(pivots),
                       static_cast<int32_t>(first), undo, bad_pivot);
}

// Carries the elimination of the first `done` columns over to the others.
absl::Status EliminateInRest(const Tensor& a, int64_t done, Stream stream) {
  const Tensor top = a.Narrow(1, 0, done), solved = Trailing(top, 0, done);
  MYDEV_RETURN_IF_ERROR(SolveTriangular(top.Narrow(2, 0, done), Triangle::kLower, Diagonal::kUnit, solved, stream));
  return SubtractProduct(Trailing(a, done, done), Trailing(a, done, 0).Narrow(2, 0, done), solved, stream);
}

struct LuFactorization {
  absl::Status FactorColumns(int64_t first, int64_t count) const {
    const Tensor panel = Trailing(a, first, first).Narrow(2, 0, count);
    if (count > device::kPanelWidth) {
      const int64_t half = std::min(FirstHalf(count), kMaxLuUpdate);
      MYDEV_RETURN_IF_ERROR(FactorColumns(first, half));
      MYDEV_RETURN_IF_ERROR(EliminateInRest(panel, half, stream));
      return FactorColumns(first + half, count - half);
    }
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("lu.cuh", "factor_lu", a.dtype()));
    MYDEV_RETURN_IF_ERROR(LaunchOnPanel(kernel, panel, stream, AsMatrices(pivots), AsMatrices(info),
                                        static_cast<int32_t>(first), pivoting));
    if (!pivoting) return absl::OkStatus();
    for (const Tensor& side : {a.Narrow(2, 0, first), Trailing(a, 0, first + count)}) {
      MYDEV_RETURN_IF_ERROR(SwapRowsFrom(first, side, pivots.Narrow(1, first, count), /*undo=*/false, stream));
    }
    return absl::OkStatus();
  }

  const Tensor& a;
  bool pivoting;
  const Tensor& pivots;
  const Tensor& info;
  Stream stream;
};

}  // namespace

absl::Status FactorLu(const Tensor& a, bool pivoting, const Tensor& pivots, const Tensor& info, Stream stream) {
  const LuFactorization factorization = {a, pivoting, pivots, info, stream};
  MYDEV_RETURN_IF_ERROR(factorization.FactorColumns(0, pivots.size(1)));
  return EliminateInRest(a, pivots.size(1), stream);
}

absl::Status SwapRows(const Tensor& a, const Tensor& pivots, bool undo, Stream stream) {
  return SwapRowsFrom(0, a, pivots, undo, stream);
}

}  // namespace mydev::cuda
