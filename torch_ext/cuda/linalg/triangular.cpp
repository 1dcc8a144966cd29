// Triangular solves, and Cholesky's factorisation with what is built on it.
#include <ATen/ops/linalg_cholesky_ex_native.h>
#include <ATen/ops/triangular_solve_native.h>

#include "torch_ext/cuda/linalg/matrices.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using at::Tensor;
using at::native::TransposeType;

void SolveFromSide(const Tensor& a, const Tensor& b, bool left, bool upper, bool unit) {
  left ? SolveTriangularInPlace(a, upper, unit, b) : SolveTriangularInPlace(a.mT(), !upper, unit, b.mT());
}

void TriangularSolveStub(const Tensor& a, const Tensor& b, bool left, bool upper, TransposeType transpose, bool unit) {
  if (transpose == TransposeType::NoTranspose) return SolveFromSide(a, b, left, upper, unit);
  SolveFromSide(transpose == TransposeType::Transpose ? a.mT() : a.mH(), b, left, !upper, unit);
}

// ATen's own would first copy `a` into a layout that BLAS can take.
Tensor SolveTriangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool unit) {
  at::native::checkInputsSolver(a, b, left, "linalg.solve_triangular");
  const auto [sides, triangles] = at::native::_linalg_broadcast_batch_dims(b, a, /*name=*/nullptr);
  const bool row_major = a.is_conj() && triangles.mT().is_contiguous();  // As ATen has it.
  Tensor x = row_major ? NewTensor(sides.sizes(), a.scalar_type()) : NewMatrices(triangles, b.size(-2), b.size(-1));
  SolveFromSide(a, x.copy_(sides), left, upper, unit);
  return x;
}

// The transpose of an upper factor is the lower factor of the transpose.
void CholeskyStub(const Tensor& a, const Tensor& info, bool upper) {
  RequireDType(a.scalar_type(), kLapackTypes);
  Check(mydev::cuda::FactorCholesky(OutBatch(upper ? a.mT() : a), Out(info.view(-1)), OpStream()));
}

void CholeskySolveInPlace(const Tensor& factor, bool upper, const Tensor& b) {
  const Tensor lower = upper ? factor.mH() : factor;
  SolveTriangularInPlace(lower, /*upper=*/false, /*unit=*/false, b);
  SolveTriangularInPlace(lower.mH(), /*upper=*/true, /*unit=*/false, b);
}

Tensor CholeskySolve(const Tensor& b, const Tensor& factor, bool upper) {
  at::native::checkInputsSolver(factor, b, /*left=*/true, "cholesky_solve");
  Tensor x = NewMatrices(b, b.size(-2), b.size(-1)).copy_(b);
  CholeskySolveInPlace(factor, upper, x);
  return x;
}

// As on CUDA, a zero on the diagonal gives infinities: an error would cost a wait.
Tensor& CholeskyInverseStub(Tensor& factor, Tensor& /*infos*/, bool upper) {
  const Tensor inverse = NewMatrices(factor, factor.size(-2), factor.size(-1));
  SetIdentity(inverse);
  CholeskySolveInPlace(factor, upper, inverse);
  // Exactly Hermitian.
  factor.copy_(inverse.mul_(0.5)).add_(inverse.mH());
  return factor;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::native;
  triangular_solve_stub.set_privateuse1_dispatch_ptr(&TriangularSolveStub);
  ReuseStructured<structured_triangular_solve_out, 2>(table, "triangular_solve", "X");
  table.Add("linalg_solve_triangular", "out", &SolveTriangular);

  cholesky_stub.set_privateuse1_dispatch_ptr(&CholeskyStub);
  cholesky_inverse_stub.set_privateuse1_dispatch_ptr(&CholeskyInverseStub);
  ReuseStructured<structured_linalg_cholesky_ex_out, 2>(table, "linalg_cholesky_ex", "L");
  ReuseAten(table, table.Missing("cholesky cholesky_inverse"));
  table.Add("_cholesky_solve_helper", &CholeskySolve);
}

}  // namespace torch_mydev
