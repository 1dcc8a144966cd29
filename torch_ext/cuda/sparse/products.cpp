// Products of a sparse matrix and a dense one. Those of two sparse matrices go to the fallback.
#include <ATen/ExpandUtils.h>

#include "torch_ext/cuda/sparse/sparse_matrix.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

bool IsDense(const at::Tensor& tensor) { return tensor.layout() == at::kStrided; }

void RequireDenseResult(bool is_dense) {
  if (!is_dense) Throw(MYDEV_ERROR(kUnimplemented, "there is no kernel for a product with a sparse result"));
}

void CheckFactors(const char* name, const at::Tensor& left, const at::Tensor& right, int64_t rank) {
  RequireDenseResult(IsDense(left) != IsDense(right));
  RequireDType(left.scalar_type(), kNonBoolReals | kComplexes);
  TORCH_CHECK(left.dim() == rank && right.dim() == rank, name, ": expected tensors of ", rank,
              " dimensions, but got sizes ", left.sizes(), " and ", right.sizes());
  TORCH_CHECK(left.size(-1) == right.size(-2) && (rank == 2 || left.size(0) == right.size(0)), name,
              ": mat1 and mat2 shapes cannot be multiplied (", left.sizes(), " and ", right.sizes(), ")");
  TORCH_CHECK(left.dtype() == right.dtype(), name, ": expected mat1 and mat2 to have the same dtype, but got ",
              left.scalar_type(), " and ", right.scalar_type());
}

// This and the next two give what SparseMatrix::Times does, unrounded.
at::Tensor Multiply(const at::Tensor& left, const at::Tensor& right) {
  CheckFactors("mm()", left, right, 2);
  if (IsDense(right)) return SparseMatrix::Of(left).Times(right);
  return SparseMatrix::Of(right, /*transposed=*/true).Times(left.t()).t().contiguous();
}

at::Tensor MultiplyVector(const at::Tensor& matrix, const at::Tensor& vector) {
  RequireDenseResult(IsDense(vector));
  TORCH_CHECK(vector.dim() == 1, "mv(): expected a vector, but got sizes ", vector.sizes());
  return Multiply(matrix, vector.unsqueeze(1)).squeeze(1);
}

// The batch is one block-diagonal matrix.
at::Tensor MultiplyBatches(const at::Tensor& left, const at::Tensor& right) {
  CheckFactors("bmm()", left, right, 3);
  TORCH_CHECK(left.is_sparse() && left.dense_dim() == 0,
              "bmm(): 'self' must be sparse with scalar values, and 'mat2' dense");
  const auto indices = [&](int dim) { return CheckedIndices(left._indices()[dim], left.size(dim)); };
  const at::Tensor batches = indices(0);
  return SparseMatrix::FromEntries(indices(1).add(batches, left.size(1)), indices(2).add(batches, left.size(2)),
                                   left._values(), left.size(0) * left.size(1), left.size(0) * left.size(2),
                                   left.is_coalesced())
      .Times(right.flatten(0, 1))
      .view({left.size(0), left.size(1), right.size(2)});
}

template <auto kMultiply>
at::Tensor Product(const at::Tensor& left, const at::Tensor& right) {
  return kMultiply(left, right).to(left.scalar_type());
}

template <auto kMultiply>
at::Tensor AddProduct(const at::Tensor& self, const at::Tensor& left, const at::Tensor& right, const at::Scalar& beta,
                      const at::Scalar& alpha) {
  RequireDenseResult(IsDense(self));
  at::Tensor product = kMultiply(left, right);
  TORCH_CHECK(self.dtype() == left.dtype() && at::is_expandable_to(self.sizes(), product.sizes()),
              "Expected 'self' to have the product's dtype and to broadcast to its sizes, ", left.scalar_type(),
              product.sizes(), ", but got ", self.scalar_type(), self.sizes());
  if (!alpha.equal(1)) product.mul_(alpha);
  if (!beta.equal(0)) product.add_(self, beta);
  return product.to(self.scalar_type());
}

// The out= form of `compute`.
template <class... Arguments>
auto WithOut(at::Tensor (*compute)(Arguments...)) {
  return [compute](Arguments... arguments, at::Tensor& out) -> at::Tensor& {
    RequireDenseResult(IsDense(out));
    const at::Tensor result = compute(arguments...);
    PrepareOut(out, result.sizes(), result.scalar_type());
    return out.copy_(result);
  };
}

at::Tensor& AddProductInPlace(at::Tensor& self, const at::Tensor& left, const at::Tensor& right, const at::Scalar& beta,
                              const at::Scalar& alpha) {
  return self.copy_(AddProduct<&Multiply>(self, left, right, beta, alpha));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  OpTable& coo = OpTable::For(c10::DispatchKey::Sparse);
  OpTable& compressed = OpTable::For(c10::DispatchKey::SparseCsr);
  for (OpTable* layout : {&coo, &compressed}) {
    layout->Add("mm", &Product<&Multiply>);
    layout->Add("mm.out", WithOut(&Product<&Multiply>));
    layout->Add("addmm", &AddProduct<&Multiply>);
    layout->Add("addmm.out", WithOut(&AddProduct<&Multiply>));
    layout->Add("addmv", &AddProduct<&MultiplyVector>);
    layout->Add("addmv.out", WithOut(&AddProduct<&MultiplyVector>));
  }
  coo.Add("addmm_", &AddProductInPlace);
  coo.Add("mv", &Product<&MultiplyVector>);
  coo.Add("bmm", &Product<&MultiplyBatches>);
  coo.Add("bmm.out", WithOut(&Product<&MultiplyBatches>));
}

}  // namespace torch_mydev
