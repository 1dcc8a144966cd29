// torch.sparse.mm with `reduce`: the aggregations of graph networks.
#include <ATen/OpMathType.h>
#include <ATen/ops/_sparse_csr_tensor_unsafe.h>
#include <ATen/ops/constant_pad_nd.h>

#include <array>

#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/sparse/sparse_matrix.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using at::native::ReductionType;

ReductionType CheckedReduction(const at::Tensor& self, const at::Tensor& dense, std::string_view name) {
  const ReductionType reduction = at::native::get_reduction_enum(name);
  TORCH_CHECK(reduction != ReductionType::PROD, "sparse.mm(): reduce type of prod has not been enabled");
  TORCH_CHECK(self.layout() == at::kSparseCsr && dense.layout() == at::kStrided && self.dim() == 2 &&
                  dense.dim() == 2 && self.size(1) == dense.size(0) && self.dtype() == dense.dtype(),
              "sparse.mm(): `reduce` takes a CSR matrix and a dense one of its dtype that can be multiplied, but got ",
              self.layout(), " ", self.scalar_type(), self.sizes(), " and ", dense.layout(), " ", dense.scalar_type(),
              dense.sizes());
  RequireDType(self.scalar_type(), kFloats);
  return reduction;
}

bool IsExtreme(ReductionType reduction) { return reduction == ReductionType::MAX || reduction == ReductionType::MIN; }

at::Tensor PerEntryIfMean(ReductionType reduction, const at::Tensor& rows, const at::Tensor& sparse) {
  return reduction == ReductionType::MEAN ? rows.div(sparse.crow_indices().diff().clamp_min(1).unsqueeze(1)) : rows;
}

TensorPair ReducedProduct(const at::Tensor& self, const at::Tensor& dense, std::string_view name) {
  const ReductionType reduction = CheckedReduction(self, dense, name);
  const SparseMatrix matrix = SparseMatrix::Of(self);
  const at::ScalarType index_type = matrix.columns.scalar_type();
  const at::ScalarType type = dense.scalar_type();
  if (!IsExtreme(reduction)) {
    return {PerEntryIfMean(reduction, matrix.Times(dense), self).to(type), NewTensor({0}, index_type)};
  }
  const at::Tensor out = NewTensor({self.size(0), dense.size(1)}, at::toOpMathType(type));
  const at::Tensor chosen = NewTensor(out.sizes(), index_type);
  Check(mydev::cuda::ExtremeTerms(matrix.Operand(), In(dense.contiguous()), reduction == ReductionType::MAX, Out(out),
                                  Out(chosen), OpStream()));
  return {out.to(type), chosen};
}

TensorPair ReducedProductGrads(const at::Tensor& self, const at::Tensor& grad, const at::Tensor& dense,
                               std::string_view name, const at::Tensor& chosen, std::array<bool, 2> wanted) {
  const ReductionType reduction = CheckedReduction(self, dense, name);
  TORCH_CHECK(grad.sizes().equals({self.size(0), dense.size(1)}) && grad.dtype() == dense.dtype(),
              "sparse.mm(): the gradient must have the result's sizes and dtype");
  at::Tensor values_grad;
  at::Tensor dense_grad;
  if (IsExtreme(reduction)) {
    // Empty rows chose the entry after the last, which here leads to a row after the last.
    const at::Tensor entries = chosen.to(at::kLong);
    const at::Tensor values = at::constant_pad_nd(self.values(), {0, 1});
    const at::Tensor rows = at::constant_pad_nd(self.col_indices(), {0, 1}, dense.size(0)).take(entries).to(at::kLong);
    const at::Tensor padded = at::constant_pad_nd(dense, {0, 0, 0, 1});
    if (wanted[0]) {
      values_grad =
          values.new_zeros(values.sizes()).put_(entries, grad.mul(padded.gather(0, rows)), true).slice(0, 0, -1);
    }
    if (wanted[1]) {
      dense_grad =
          padded.new_zeros(padded.sizes()).scatter_add_(0, rows, grad.mul(values.take(entries))).slice(0, 0, -1);
    }
  } else {
    const at::Tensor shares = PerEntryIfMean(reduction, grad, self);
    if (wanted[0]) values_grad = SampledValues(self, shares, dense.t()).to(grad.scalar_type());
    if (wanted[1]) dense_grad = SparseMatrix::Of(self, /*transposed=*/true).Times(shares).to(grad.scalar_type());
  }
  if (!wanted[0]) return {at::Tensor(), dense_grad};
  return {at::_sparse_csr_tensor_unsafe(self.crow_indices().clone(), self.col_indices().clone(), values_grad,
                                        self.sizes(), self.options()),
          dense_grad};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  OpTable& compressed = OpTable::For(c10::DispatchKey::SparseCsr);
  compressed.Add("_sparse_mm_reduce_impl", &ReducedProduct);
  compressed.Add("_sparse_mm_reduce_impl_backward", &ReducedProductGrads);
}

}  // namespace torch_mydev
