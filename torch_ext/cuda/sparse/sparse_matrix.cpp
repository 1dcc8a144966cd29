#include "torch_ext/cuda/sparse/sparse_matrix.h"

#include <ATen/OpMathType.h>
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/ops/_convert_indices_from_coo_to_csr.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include <limits>
#include <utility>

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

// A tensor that was made without check_invariants may have parts of any shape.
void CheckCompressedParts(const at::Tensor& starts, const at::Tensor& plain, const at::Tensor& values,
                          at::IntArrayRef batch, int64_t lines, at::IntArrayRef block) {
  const auto with_last = [&](int64_t last, at::IntArrayRef rest = {}) {
    at::DimVector sizes(batch);
    sizes.push_back(last);
    sizes.append(rest.begin(), rest.end());
    return sizes;
  };
  const int64_t entries = plain.dim() > 0 ? plain.size(-1) : 0;
  TORCH_CHECK(starts.sizes().equals(with_last(lines + 1)) && plain.sizes().equals(with_last(entries)) &&
                  values.sizes().equals(with_last(entries, block)) && starts.dtype() == plain.dtype() &&
                  (plain.dtype() == at::kInt || plain.dtype() == at::kLong),
              "The parts of a sparse tensor with ", lines,
              " compressed rows or columns do not fit together: ", starts.dtype(), starts.sizes(),
              " compressed indices, ", plain.dtype(), plain.sizes(), " indices and ", values.sizes(),
              " values. Make it with check_invariants=True.");
}

}  // namespace

at::Tensor RowsOfEntries(const at::Tensor& starts, int64_t entries) {
  Check(mydev::cuda::CheckStarts(In(starts), entries, OpStream()));
  at::DimVector sizes(starts.sizes());
  sizes.back() = entries;
  return at::searchsorted(starts.slice(-1, 1).contiguous(),
                          at::arange(entries, starts.options()).expand(sizes).contiguous(), /*out_int32=*/false,
                          /*right=*/true);
}

at::Tensor CheckedIndices(const at::Tensor& indices, int64_t size) {
  Check(mydev::cuda::CheckSparseIndices(In(indices), size, OpStream()));
  return indices.to(at::kLong);
}

SparseMatrix SparseMatrix::FromEntries(const at::Tensor& rows, const at::Tensor& columns, const at::Tensor& values,
                                       int64_t height, int64_t width, bool rows_are_sorted) {
  // A row that is out of bounds falls before the first start or after the last, which the kernels report.
  if (rows_are_sorted) return {at::_convert_indices_from_coo_to_csr(rows, height), columns, values, width};
  // Narrower keys halve the passes of the sort.
  const bool is_narrow = height < std::numeric_limits<int32_t>::max();
  const auto [sorted, order] =
      (is_narrow ? rows.clamp(-1, height).to(at::kInt) : rows).sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  return FromEntries(sorted, columns.index_select(0, order), values.index_select(0, order), height, width, true);
}

SparseMatrix SparseMatrix::Of(const at::Tensor& sparse, bool transposed) {
  TORCH_CHECK(sparse.dim() == 2 && sparse.dense_dim() == 0,
              "Expected a sparse matrix with scalar values, but got sizes ", sparse.sizes(), " with ",
              sparse.dense_dim(), " dense dimensions");
  const int row_dim = transposed ? 1 : 0;
  const int64_t height = sparse.size(row_dim);
  const int64_t width = sparse.size(1 - row_dim);
  if (sparse.is_sparse()) {
    return FromEntries(sparse._indices()[row_dim], sparse._indices()[1 - row_dim], sparse._values(), height, width,
                       sparse.is_coalesced() && !transposed);
  }
  const auto [starts, plain] = at::sparse_csr::getCompressedPlainIndices(sparse);
  const at::Tensor values = sparse.values();
  const bool has_blocks = sparse.layout() == at::kSparseBsr || sparse.layout() == at::kSparseBsc;
  const int outer = sparse.layout() == at::kSparseCsr || sparse.layout() == at::kSparseBsr ? 0 : 1;
  const at::DimVector block = has_blocks ? at::DimVector{values.size(1), values.size(2)} : at::DimVector{};
  TORCH_CHECK(!has_blocks || (block[0] > 0 && block[1] > 0), "The blocks of a sparse tensor must not be empty");
  CheckCompressedParts(starts, plain, values, {}, sparse.size(outer) / (has_blocks ? block[outer] : 1), block);
  if (outer == row_dim && !has_blocks) return {starts, plain, values, width};

  at::Tensor indices[2];
  indices[outer] = RowsOfEntries(starts, plain.numel());
  indices[1 - outer] = CheckedIndices(plain, sparse.size(1 - outer) / (has_blocks ? block[1 - outer] : 1));
  for (int dim = 0; has_blocks && dim < 2; ++dim) {
    const at::Tensor within = at::arange(block[dim], indices[dim].options()).unsqueeze(1 - dim);
    indices[dim] = within.add(indices[dim].view({-1, 1, 1}), block[dim]).expand_as(values).flatten();
  }
  return FromEntries(indices[row_dim], indices[1 - row_dim], values.flatten(), height, width,
                     /*rows_are_sorted=*/false);
}

mydev::cuda::CompressedRows SparseMatrix::Operand() const {
  return {In(starts.contiguous()), In(columns.contiguous()), In(values.contiguous()), width};
}

at::Tensor SparseMatrix::Times(const at::Tensor& dense) const {
  at::Tensor out = NewTensor({starts.numel() - 1, dense.size(1)}, at::toOpMathType(dense.scalar_type()));
  Check(mydev::cuda::SparseTimesDense(Operand(), In(dense.contiguous()), Out(out), OpStream()));
  return out;
}

at::Tensor SampledValues(const at::Tensor& pattern, const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor columns = pattern.col_indices();
  CheckCompressedParts(pattern.crow_indices(), columns, pattern.values(), left.sizes().slice(0, left.dim() - 2),
                       left.size(-2), {});
  const SparseMatrix out{pattern.crow_indices(), columns,
                         NewTensor(columns.sizes(), at::toOpMathType(left.scalar_type())), right.size(-1)};
  Check(mydev::cuda::SampledProduct(In(left.contiguous()), In(right.mT().contiguous()), out.Operand(), OpStream()));
  return out.values;
}

}  // namespace torch_mydev
