// The factorisations that pivot, LU and LDL. ATen builds determinants, inverses and solves on them.
#include <ATen/ops/_linalg_det_native.h>
#include <ATen/ops/_linalg_slogdet_native.h>
#include <ATen/ops/_linalg_solve_ex_native.h>
#include <ATen/ops/linalg_inv_ex_native.h>
#include <ATen/ops/linalg_ldl_factor_ex_native.h>
#include <ATen/ops/linalg_ldl_solve_native.h>
#include <ATen/ops/linalg_lu_factor_ex_native.h>
#include <ATen/ops/linalg_lu_native.h>
#include <ATen/ops/linalg_lu_solve_native.h>
#include <ATen/ops/lu_unpack_native.h>

#include "torch_ext/cuda/linalg/matrices.h"

namespace torch_mydev {
namespace {

using at::Tensor;
using at::native::TransposeType;

// One list for each matrix of `b`.
mydev::Tensor PivotsFor(const Tensor& b, const Tensor& pivots) {
  return InBatch(pivots.to(at::kInt).expand(BatchSizes(b, {pivots.size(-1)})), 1);
}

void LuFactorStub(const Tensor& a, const Tensor& pivots, const Tensor& info, bool pivoting) {
  RequireDType(a.scalar_type(), kLapackTypes);
  Check(mydev::cuda::FactorLu(OutBatch(a), pivoting, OutBatch(pivots, 1), OutBatch(info, 0), OpStream()));
}

void LuSolveStub(const Tensor& factors, const Tensor& pivots, const Tensor& b, TransposeType transpose) {
  const bool plain = transpose == TransposeType::NoTranspose;
  const auto swap_rows = [&] {
    Check(mydev::cuda::SwapRows(OutBatch(b), PivotsFor(b, pivots), /*undo=*/!plain, OpStream()));
  };
  const Tensor triangles = plain                                   ? factors
                           : transpose == TransposeType::Transpose ? factors.mT()
                                                                   : factors.mH().resolve_conj();
  if (plain) swap_rows();
  SolveTriangularInPlace(triangles, /*upper=*/false, /*unit=*/plain, b);
  SolveTriangularInPlace(triangles, /*upper=*/true, /*unit=*/!plain, b);
  if (!plain) swap_rows();
}

// The iterator's tensors are the row numbers to permute, and the pivots.
void UnpackPivotsStub(at::TensorIterator& iterator, int64_t count, int64_t /*rows*/) {
  const Tensor order = iterator.tensor(0).unsqueeze(-1);
  const Tensor& pivots = iterator.tensor(1);
  TORCH_CHECK(pivots.sizes() == at::IntArrayRef(BatchSizes(order, {count})),
              "lu_unpack(): Expected LU_pivots to have shape ", at::IntArrayRef(BatchSizes(order, {count})),
              ", but got ", pivots.sizes(), " instead.");
  Check(mydev::cuda::SwapRows(OutBatch(order), InBatch(pivots, 1), /*undo=*/false, OpStream()));
}

// ATen asks only for the lower triangle, here and below.
void LdlFactorStub(const Tensor& a, const Tensor& pivots, const Tensor& info, bool /*upper*/, bool hermitian) {
  RequireDType(a.scalar_type(), kLapackTypes);
  Check(mydev::cuda::FactorLdl(OutBatch(a), hermitian, OutBatch(pivots, 1), OutBatch(info, 0), OpStream()));
}

void LdlSolveStub(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool /*upper*/, bool hermitian) {
  RequireDType(b.scalar_type(), kLapackTypes);
  const Tensor broadcast = factors.expand(BatchSizes(b, {factors.size(-2), factors.size(-1)}));
  Check(mydev::cuda::SolveLdl(InBatch(broadcast), hermitian, PivotsFor(b, pivots), OutBatch(b), OpStream()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::native;
  lu_factor_stub.set_privateuse1_dispatch_ptr(&LuFactorStub);
  lu_solve_stub.set_privateuse1_dispatch_ptr(&LuSolveStub);
  unpack_pivots_stub.set_privateuse1_dispatch_ptr(&UnpackPivotsStub);
  ReuseStructured<structured_linalg_lu_factor_ex_out, 3>(table, "linalg_lu_factor_ex", "out");
  ReuseStructured<structured_linalg_lu_out, 3>(table, "linalg_lu", "out");
  ReuseStructured<structured_lu_unpack_out, 3>(table, "lu_unpack", "out");
  ReuseStructured<structured_linalg_lu_solve_out, 1>(table, "linalg_lu_solve", "out");
  ReuseStructured<structured__linalg_det_out, 3>(table, "_linalg_det", "result");
  ReuseStructured<structured__linalg_slogdet_out, 4>(table, "_linalg_slogdet", "sign");
  ReuseStructured<structured__linalg_solve_ex_out, 4>(table, "_linalg_solve_ex", "result");
  ReuseStructured<structured_linalg_inv_ex_out, 2>(table, "linalg_inv_ex", "inverse");

  ldl_factor_stub.set_privateuse1_dispatch_ptr(&LdlFactorStub);
  ldl_solve_stub.set_privateuse1_dispatch_ptr(&LdlSolveStub);
  ReuseStructured<structured_linalg_ldl_factor_ex_out, 3>(table, "linalg_ldl_factor_ex", "out");
  ReuseStructured<structured_linalg_ldl_solve_out, 1>(table, "linalg_ldl_solve", "out");
}

}  // namespace torch_mydev
