// Eigenvalues of Hermitian matrices, and singular values, by Jacobi's method.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <ATen/ops/_linalg_eigh_meta.h>
#include <ATen/ops/_linalg_svd_meta.h>
#include <ATen/ops/geqrf.h>
#include <ATen/ops/linalg_householder_product.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/real.h>
#include <ATen/ops/where.h>

#include <limits>

#include "torch_ext/cuda/linalg/matrices.h"

namespace torch_mydev {
namespace {

using at::Tensor;
using mydev::cuda::JacobiGoal;

// The power of two just below the largest magnitude, which scales exactly. NaN where a value is not finite.
Tensor UnitOf(const Tensor& values, at::IntArrayRef dims) {
  const Tensor largest = values.abs().amax(dims, /*keepdim=*/true);
  largest.clamp_min_(largest.scalar_type() == at::kFloat ? std::numeric_limits<float>::min()
                                                         : std::numeric_limits<double>::min());
  return largest / (std::get<0>(largest.frexp()) * 2);
}

struct Rotated {
  Tensor matrix;
  Tensor rotation;  // The unitary matrix that was applied. It has no rows unless it was asked for.
  Tensor info;
};

Rotated Rotate(const Tensor& square, JacobiGoal goal, bool with_rotation) {
  const int64_t n = square.size(-1);
  const Tensor stacked = NewMatrices(square, with_rotation ? 2 * n : n, n);
  Rotated result = {stacked.slice(-2, 0, n), stacked.slice(-2, n), NewTensor(BatchSizes(square), at::kInt)};
  result.matrix.copy_(square);
  SetIdentity(result.rotation);
  Check(mydev::cuda::RotateByJacobi(OutBatch(stacked), goal, OutBatch(result.info, 0), OpStream()));
  return result;
}

void CheckConverged(const Tensor& info, const Tensor& unit, int64_t code_if_not_finite, const char* name) {
  at::_linalg_check_errors(info.masked_fill_(unit.isnan().view(info.sizes()), code_if_not_finite), name,
                           /*is_matrix=*/info.dim() == 0);
}

Tensor ColumnsInOrder(const Tensor& a, const Tensor& order) { return a.gather(-1, order.unsqueeze(-2).expand_as(a)); }

// As in LAPACK, the imaginary parts on the diagonal do not count.
Tensor HermitianFromLower(const Tensor& a) {
  const Tensor below = a.tril(-1);
  Tensor hermitian = below + below.mH();
  hermitian.diagonal(0, -2, -1).copy_(at::real(a.diagonal(0, -2, -1)));
  return hermitian;
}

void Eigh(const Prepared& op, const Tensor& a, std::string_view uplo, bool with_vectors) {
  if (a.numel() == 0) return;
  RequireDType(a.scalar_type(), kLapackTypes);
  const Tensor hermitian = HermitianFromLower(uplo == "U" || uplo == "u" ? a.mH() : a);
  const Tensor unit = UnitOf(hermitian, {-2, -1});
  const Rotated rotated = Rotate(hermitian.div_(unit), JacobiGoal::kDiagonal, with_vectors);
  CheckConverged(rotated.info, unit, 1, "linalg.eigh");
  const auto [values, order] = at::real(rotated.matrix.diagonal(0, -2, -1)).sort(/*stable=*/true, -1, false);
  op.output(0).copy_(values * unit.squeeze(-1));
  if (with_vectors) op.output(1).copy_(ColumnsInOrder(rotated.rotation, order));
}

// An orthonormal basis whose vectors point as these orthogonal columns do, the longest first. It completes those that
// are zero.
Tensor DirectionsOf(const Tensor& columns) {
  const auto [reflectors, tau] = at::geqrf(columns);
  const Tensor q = at::linalg_householder_product(reflectors, tau);
  return at::where(at::real(reflectors.diagonal(0, -2, -1)).unsqueeze(-2) < 0, -q, q);
}

// With A P = Q R, rotations J make the columns of adjoint(R) J = transpose(P) V S orthogonal, and then U = Q J. The
// rows of R need far fewer sweeps than the columns of A, provided that P puts the large columns first.
void Svd(const Prepared& op, const Tensor& a, bool /*full_matrices*/, bool with_vectors,
         std::optional<std::string_view> driver) {
  TORCH_CHECK(!driver || driver == "gesvd" || driver == "gesvdj" || driver == "gesvda",
              "torch.linalg.svd: unknown svd driver ", *driver, ". Use gesvd, gesvdj, gesvda or None.");
  if (a.numel() == 0) {
    if (!with_vectors) return;
    SetIdentity(op.output(0));
    return SetIdentity(op.output(2));
  }
  RequireDType(a.scalar_type(), kLapackTypes);
  // The transpose has the same factors, transposed and exchanged.
  const bool wide = a.size(-2) < a.size(-1);
  const Tensor tall = wide ? a.mT() : a;
  const int64_t n = tall.size(-1);
  const Tensor scales = tall.abs().amax(-2), unit = UnitOf(scales, {-1}).unsqueeze(-1);
  const Tensor permutation = scales.argsort(/*stable=*/true, -1, /*descending=*/true);
  const auto [reflectors, tau] = at::geqrf(ColumnsInOrder(tall, permutation).div_(unit));
  const Rotated rotated = Rotate(reflectors.slice(-2, 0, n).triu().mH(), JacobiGoal::kOrthogonalColumns, with_vectors);
  constexpr int64_t kLapackFoundNan = -4;
  CheckConverged(rotated.info, unit, kLapackFoundNan, "linalg.svd");

  const Tensor column_units = UnitOf(rotated.matrix, {-2});
  const Tensor lengths = at::linalg_vector_norm(rotated.matrix / column_units, 2, -2) * column_units.squeeze(-2);
  const auto [values, order] = lengths.sort(/*stable=*/true, -1, /*descending=*/true);
  op.output(1).copy_(values * unit.squeeze(-1));
  if (!with_vectors) return;

  const Tensor u = wide ? op.output(2).mT() : op.output(0), vh = wide ? op.output(0).mT() : op.output(2);
  vh.copy_(ColumnsInOrder(DirectionsOf(ColumnsInOrder(rotated.matrix, order)).mH(), permutation.argsort()));
  SetIdentity(u);
  u.slice(-2, 0, n).slice(-1, 0, n).copy_(ColumnsInOrder(rotated.rotation, order));
  Check(mydev::cuda::MultiplyByQ(InBatch(reflectors), InBatch(tau, 1), /*adjoint=*/false, OutBatch(u), OpStream()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddStructured<at::meta::structured__linalg_eigh, 2>(table, "_linalg_eigh", "eigenvalues", &Eigh);
  AddStructured<at::meta::structured__linalg_svd, 3>(table, "_linalg_svd", "U", &Svd);
}

}  // namespace torch_mydev
