// Results with the pattern of a compressed tensor: what the gradient of a sparse factor is made of.
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/ops/_sparse_compressed_tensor_unsafe.h>
#include <ATen/ops/searchsorted.h>

#include "torch_ext/cuda/sparse/sparse_matrix.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

// A matrix, or a batch already, with the batch dimensions of `sizes`. It has indices of its own.
at::Tensor PatternWith(const at::Tensor& pattern, at::IntArrayRef sizes, const at::Tensor& values) {
  const auto for_each_matrix = [&](const at::Tensor& part) {
    at::DimVector part_sizes(sizes.slice(0, sizes.size() - 1));
    part_sizes.back() = part.size(-1);
    return part.expand(part_sizes);
  };
  const auto [starts, plain] = at::sparse_csr::getCompressedPlainIndices(pattern);
  constexpr auto kContiguous = at::MemoryFormat::Contiguous;
  return at::_sparse_compressed_tensor_unsafe(
      for_each_matrix(starts).clone(kContiguous), for_each_matrix(plain).clone(kContiguous),
      for_each_matrix(values).contiguous(), sizes, values.options().layout(pattern.layout()));
}

at::Tensor SampledAddmm(const at::Tensor& self, const at::Tensor& left, const at::Tensor& right, const at::Scalar& beta,
                        const at::Scalar& alpha) {
  TORCH_CHECK(self.layout() == at::kSparseCsr, "sampled_addmm: Expected self to have sparse csr layout, but got ",
              self.layout());
  for (const auto& [name, factor] : {std::pair("mat1", &left), std::pair("mat2", &right)}) {
    TORCH_CHECK(factor->layout() == at::kStrided, "sampled_addmm: Expected ", name, " to have strided layout, but got ",
                factor->layout());
    TORCH_CHECK(factor->dim() >= 2, "sampled_addmm: Expected ", name, " to be a matrix, got ", factor->dim(),
                "-D tensor");
    TORCH_CHECK(factor->dtype() == self.dtype(), "sampled_addmm: Expected ", name,
                " and self to have the same dtype, but got ", factor->scalar_type(), " and ", self.scalar_type());
  }
  RequireDType(self.scalar_type(), kInexact);
  const auto batch_of = [](const at::Tensor& tensor) { return tensor.sizes().slice(0, tensor.dim() - 2); };
  TORCH_CHECK(left.size(-1) == right.size(-2) && batch_of(left) == batch_of(right),
              "sampled_addmm: mat1 and mat2 shapes cannot be multiplied (", left.sizes(), " and ", right.sizes(), ")");
  at::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  TORCH_CHECK(self.dense_dim() == 0 && self.size(-2) == left.size(-2) && self.size(-1) == right.size(-1) &&
                  (self.dim() == 2 || batch_of(self) == batch_of(left)),
              "sampled_addmm: self.shape must match the product's, ", at::IntArrayRef(sizes), ", but is ",
              self.sizes());
  at::Tensor result = PatternWith(self, sizes, self.values().clone());
  const at::Tensor values = SampledValues(result, left, right).mul_(alpha);
  result.values().copy_(beta.equal(0) ? values : values.add_(self.values(), beta));
  return result;
}

at::Tensor& SampledAddmmOut(const at::Tensor& self, const at::Tensor& left, const at::Tensor& right,
                            const at::Scalar& beta, const at::Scalar& alpha, at::Tensor& out) {
  TORCH_CHECK(out.layout() == at::kSparseCsr && out.dtype() == self.dtype(),
              "sampled_addmm: Expected out to have sparse csr layout and dtype ", self.scalar_type());
  const at::Tensor result = SampledAddmm(self, left, right, beta, alpha);
  out.resize_as_sparse_(result);
  return out.copy_(result);
}

// Each entry's place in its matrix, counting along the compressed rows or columns.
at::Tensor PlacesOf(const at::Tensor& sparse) {
  const auto [starts, plain] = at::sparse_csr::getCompressedPlainIndices(sparse);
  const int64_t line = sparse.size(sparse.layout() == at::kSparseCsr ? -1 : -2);
  return CheckedIndices(plain, line).add(RowsOfEntries(starts, plain.size(-1)), line);
}

at::Tensor MaskCompressed(const at::Tensor& self, const at::Tensor& mask) {
  const bool is_dense = self.layout() == at::kStrided;
  if ((mask.layout() != at::kSparseCsr && mask.layout() != at::kSparseCsc) || mask.dense_dim() > 0 ||
      self.sizes() != mask.sizes() || (!is_dense && (self.layout() != mask.layout() || self.dense_dim() > 0))) {
    Throw(MYDEV_ERROR(kUnimplemented, "there is no kernel for these sparse operands"));
  }
  const at::Tensor wanted = PlacesOf(mask);
  const auto result = [&](const at::Tensor& values) { return PatternWith(mask, mask.sizes(), values); };
  if (is_dense) return result((mask.layout() == at::kSparseCsr ? self : self.mT()).flatten(-2).gather(-1, wanted));
  if (self._nnz() == 0) return result(self.values().new_zeros(wanted.sizes()));
  // The products take a row's entries in any order, so their gradients come in any order too.
  const auto [held, order] = PlacesOf(self).sort();
  const at::Tensor nearest = at::searchsorted(held, wanted).clamp_max_(self._nnz() - 1);
  const at::Tensor is_absent = held.gather(-1, nearest).ne(wanted);
  return result(self.values().gather(-1, order.gather(-1, nearest)).masked_fill_(is_absent, 0));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  OpTable& compressed = OpTable::For(c10::DispatchKey::SparseCsr);
  compressed.Add("sparse_sampled_addmm", &SampledAddmm);
  compressed.Add("sparse_sampled_addmm.out", &SampledAddmmOut);
  compressed.Add("sparse_mask", &MaskCompressed);
}

}  // namespace torch_mydev
