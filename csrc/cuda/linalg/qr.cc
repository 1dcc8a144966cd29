#include <algorithm>

#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/linalg/matrix.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

// How many reflectors are applied together.
constexpr int64_t kReflectorGroup = 128;
constexpr int64_t kMaxRowsForOneBlock = 4096;

// With the vectors as the columns of V, and Y = diag(tau) adjoint(V), the reflectors' product is I - V inverse(U) Y,
// where U is the unit upper triangle of Y V. Its adjoint has the conjugate tau and the lower triangle.
absl::Status ReflectByGroup(const Tensor& reflectors, const Tensor& tau, bool adjoint, const Tensor& c, Stream stream) {
  if (c.numel() == 0) return absl::OkStatus();
  const int64_t batch = c.size(0), rows = c.size(1), count = tau.size(1);
  const DType dtype = c.dtype();
  MYDEV_ASSIGN_OR_RETURN(const Tensor vectors, Empty({batch, count, rows}, dtype, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor y, Empty({batch, count, rows}, dtype, stream));
  MYDEV_RETURN_IF_ERROR(
      Map({"qr.cuh", "expand_reflector", /*vectorize=*/false}, dtype, vectors,
          {reflectors.Narrow(2, 0, count).Transpose(1, 2), tau.Unsqueeze(2), Operand::Offset({0, -1, 1}),
           Operand::Exact(int64_t{adjoint}, DType::kBool), Operand::Result(y)},
          stream));
  const Tensor v = vectors.Transpose(1, 2);
  MYDEV_ASSIGN_OR_RETURN(const Tensor overlaps, Empty({batch, count, count}, dtype, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor weights, Empty({batch, count, c.size(2)}, dtype, stream));
  MYDEV_RETURN_IF_ERROR(Gemm(overlaps, y, v, {}, stream));
  MYDEV_RETURN_IF_ERROR(Gemm(weights, y, c, {}, stream));
  MYDEV_RETURN_IF_ERROR(
      SolveTriangular(overlaps, adjoint ? Triangle::kLower : Triangle::kUpper, Diagonal::kUnit, weights, stream));
  return SubtractProduct(c, v, weights, stream);
}

// If `c` starts as the identity, a group leaves the columns before its own as they are.
absl::Status Reflect(const Tensor& reflectors, const Tensor& tau, bool adjoint, const Tensor& c, bool is_identity,
                     Stream stream) {
  const int64_t count = tau.size(1), groups = CeilDiv(count, kReflectorGroup);
  for (int64_t step = 0; step < groups; ++step) {
    const int64_t first = (adjoint ? step : groups - 1 - step) * kReflectorGroup;
    MYDEV_RETURN_IF_ERROR(ReflectByGroup(Trailing(reflectors, first, first),
                                         tau.Narrow(1, first, std::min(kReflectorGroup, count - first)), adjoint,
                                         Trailing(c, first, is_identity ? first : 0), stream));
  }
  return absl::OkStatus();
}

// One block would take long over a tall panel. So its slices are factored as a batch, and then the stack of their
// triangles.
absl::Status FactorTallPanel(const Tensor& a, const Tensor& tau, Stream stream) {
  constexpr int64_t kSliceRows = 256;
  const int64_t batch = a.size(0), rows = a.size(1), n = a.size(2), slices = CeilDiv(rows, kSliceRows);
  const DType dtype = a.dtype();
  const auto joined = [&](const Tensor& parts) {
    const Dims sizes = {batch, slices * parts.size(1), n};
    return parts.AsStrided(sizes, ContiguousStrides(sizes));
  };
  MYDEV_ASSIGN_OR_RETURN(const Tensor factors, Empty({batch * slices, kSliceRows, n}, dtype, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor slice_tau, Empty({batch * slices, n}, dtype, stream));
  MYDEV_RETURN_IF_ERROR(Copy(joined(factors).Narrow(1, 0, rows), a, stream));
  MYDEV_RETURN_IF_ERROR(Fill(Trailing(joined(factors), rows, 0), int64_t{0}, stream));
  MYDEV_RETURN_IF_ERROR(FactorQr(factors, slice_tau, stream));

  MYDEV_ASSIGN_OR_RETURN(const Tensor triangles, Empty({batch * slices, n, n}, dtype, stream));
  MYDEV_RETURN_IF_ERROR(Map({"qr.cuh", "upper_part", /*vectorize=*/false}, dtype, triangles,
                            {factors.Narrow(1, 0, n), Operand::Offset({0, 1, -1})}, stream));
  const Tensor stack = joined(triangles), top = a.Narrow(1, 0, n), below = Trailing(a, n, 0);
  MYDEV_RETURN_IF_ERROR(FactorQr(stack, tau, stream));
  MYDEV_RETURN_IF_ERROR(Copy(top, stack.Narrow(1, 0, n), stream));

  MYDEV_RETURN_IF_ERROR(FormQ(stack, tau, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor q, Empty(factors.sizes(), dtype, stream));
  MYDEV_RETURN_IF_ERROR(Copy(q.Narrow(1, 0, n), triangles, stream));
  MYDEV_RETURN_IF_ERROR(Fill(Trailing(q, n, 0), int64_t{0}, stream));
  MYDEV_RETURN_IF_ERROR(MultiplyByQ(factors, slice_tau, /*adjoint=*/false, q, stream));

  const Tensor top_of_q = joined(q).Narrow(1, 0, n);
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("qr.cuh", "recover_reflectors", dtype));
  MYDEV_RETURN_IF_ERROR(
      kernel.Launch(stream, {{batch}, {device::kPanelWidth}}, AsMatrices(top), AsMatrices(top_of_q), AsMatrices(tau)));
  MYDEV_RETURN_IF_ERROR(Copy(below, joined(q).Narrow(1, n, rows - n), stream));
  return SolveTriangular(top_of_q.Transpose(1, 2), Triangle::kLower, Diagonal::kStored, below.Transpose(1, 2), stream);
}

}  // namespace

absl::Status FactorQr(const Tensor& a, const Tensor& tau, Stream stream) {
  if (a.numel() == 0) return absl::OkStatus();
  const int64_t count = tau.size(1);
  if (a.size(2) == count && count <= device::kPanelWidth) {
    if (a.size(1) > kMaxRowsForOneBlock) return FactorTallPanel(a, tau, stream);
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("qr.cuh", "factor_qr", a.dtype()));
    return LaunchOnPanel(kernel, a, stream, AsMatrices(tau));
  }
  const int64_t width = count > kReflectorGroup ? kReflectorGroup : device::kPanelWidth;
  for (int64_t first = 0; first < count; first += width) {
    const Tensor rest = Trailing(a, first, first), group = tau.Narrow(1, first, std::min(width, count - first));
    MYDEV_RETURN_IF_ERROR(FactorQr(rest.Narrow(2, 0, group.size(1)), group, stream));
    MYDEV_RETURN_IF_ERROR(ReflectByGroup(rest, group, /*adjoint=*/true, Trailing(rest, 0, group.size(1)), stream));
  }
  return absl::OkStatus();
}

absl::Status MultiplyByQ(const Tensor& reflectors, const Tensor& tau, bool adjoint, const Tensor& c, Stream stream) {
  return Reflect(reflectors, tau, adjoint, c, /*is_identity=*/false, stream);
}

absl::Status FormQ(const Tensor& a, const Tensor& tau, Stream stream) {
  if (a.numel() == 0) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Tensor saved, Empty({a.size(0), tau.size(1), a.size(1)}, a.dtype(), stream));
  const Tensor reflectors = saved.Transpose(1, 2);
  MYDEV_RETURN_IF_ERROR(Copy(reflectors, a.Narrow(2, 0, tau.size(1)), stream));
  MYDEV_RETURN_IF_ERROR(Fill(a, int64_t{0}, stream));
  MYDEV_RETURN_IF_ERROR(
      Fill(a.AsStrided({a.size(0), a.size(2)}, {a.stride(0), a.stride(1) + a.stride(2)}), int64_t{1}, stream));
  return Reflect(reflectors, tau, /*adjoint=*/false, a, /*is_identity=*/true, stream);
}

}  // namespace mydev::cuda
