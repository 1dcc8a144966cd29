// Sparse tensors. Their structure, conversions and elementwise ops run on the device, as does the arithmetic that
// sparse gradients need. torch_ext/cuda/sparse has the products; other sparse arithmetic goes to the fallback.
#include <ATen/ExpandUtils.h>
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_unique2.h>
#include <ATen/ops/add.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>
#include "torch_ext/aten/stubs.h"
#include "torch_ext/aten/tensor_impls.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr std::string_view kReusedInAllLayouts =
    "empty empty_like zeros zero clone copy resize_as_sparse is_pinned _pin_memory sparse_dim dense_dim _nnz values "
    "_to_dense _to_sparse _to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc "
    "abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf isnan isneginf isposinf "
    "log1p neg rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh threshold_backward trunc "
    // These go on to out= forms or other ops, which have entries of their own.
    "add mul sum ";
constexpr std::string_view kReusedInCoo =
    "_sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors copy_sparse_to_sparse sparse_resize "
    "sparse_resize_and_clear _dimI _dimV _indices _values indices is_coalesced _coalesced _sparse_broadcast_to cat "
    "narrow_copy permute unsqueeze view_as_real view_as_complex any div floor_divide nan_to_num native_norm norm pow "
    "sub";
constexpr std::string_view kReusedInCompressed =
    "crow_indices col_indices ccol_indices row_indices resize select select_copy fill normal angle _conj_physical";

void RequireKernel(bool condition) {
  if (!condition) Throw(MYDEV_ERROR(kUnimplemented, "there is no kernel for these sparse operands"));
}

// For dense[indices] to be the elements that `sparse` holds.
c10::List<std::optional<at::Tensor>> IndexRows(const at::Tensor& sparse) {
  RequireKernel(sparse.sparse_dim() > 0);
  c10::List<std::optional<at::Tensor>> rows;
  for (const at::Tensor& row : sparse._indices().unbind()) rows.push_back(row);
  return rows;
}

at::Tensor FlattenIndices(const at::Tensor& indices, at::IntArrayRef sizes) {
  at::Tensor flat = indices.select(0, 0);
  for (int64_t dim = 1; dim < indices.size(0); ++dim) flat = indices.select(0, dim).add(flat, sizes[dim]);
  return flat;
}

at::Tensor NewSparse(const at::Tensor& indices, const at::Tensor& values, at::IntArrayRef sizes, bool coalesced) {
  return at::_sparse_coo_tensor_unsafe(indices, values, sizes, values.options().layout(at::kSparse), coalesced);
}

at::Tensor& Replace(at::Tensor& out, const at::Tensor& result) {
  at::SparseTensorImpl& impl = *at::sparse::get_sparse_impl(out);
  impl.raw_resize_(result.sparse_dim(), result.dense_dim(), result.sizes());
  impl.set_indices_and_values_unsafe(result._indices(), result._values().to(out.scalar_type()));
  impl.set_coalesced(result.is_coalesced());
  return out;
}

at::Tensor Coalesce(const at::Tensor& self) {
  RequireKernel(self.sparse_dim() > 0);
  const at::Tensor indices = self._indices();
  const auto [unique, places, counts] =
      at::_unique2(FlattenIndices(indices, self.sizes()), /*sorted=*/true, /*return_inverse=*/true);
  at::DimVector value_sizes(self._values().sizes());
  value_sizes[0] = unique.numel();
  return NewSparse(indices.new_empty({indices.size(0), unique.numel()}).index_copy_(1, places, indices),
                   self._values().new_zeros(value_sizes).index_put_({places}, self._values(), /*accumulate=*/true),
                   self.sizes(),
                   /*coalesced=*/true);
}

at::Tensor& Add(const at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha, at::Tensor& out) {
  const at::ScalarType type = at::promoteTypes(self.scalar_type(), other.scalar_type());
  RequireKernel(other.is_sparse() && self.layout() == out.layout() && self.sizes() == other.sizes() &&
                at::canCast(type, out.scalar_type()));
  // ATen adds to a dense tensor faster.
  RequireKernel(self.is_sparse() || !mydev::GetEngine().traits().host_memory);
  at::Tensor values = other._values().to(type);
  if (!alpha.equal(1)) values = values.mul(alpha).to(type);
  if (!self.is_sparse()) {
    RequireKernel(type == out.scalar_type());
    const auto rows = IndexRows(other);
    if (!out.is_same(self)) out.resize_as_(self).copy_(self);
    return out.index_put_(rows, values, /*accumulate=*/true);
  }
  if (self._nnz() == 0) {
    return Replace(out, NewSparse(other._indices().clone(), values.clone(), other.sizes(), other.is_coalesced()));
  }
  RequireKernel(self.sparse_dim() == other.sparse_dim());
  const at::Tensor sum = NewSparse(at::cat({self._indices(), other._indices()}, 1), at::cat({self._values(), values}),
                                   self.sizes(), /*coalesced=*/false);
  // The second test keeps a running sum, such as a momentum, from growing for ever.
  const bool coalesces = (self.is_coalesced() && other.is_coalesced()) || sum._values().numel() > sum.numel();
  return Replace(out, coalesces ? sum.coalesce() : sum);
}

// By way of COO.
at::Tensor& AddCompressed(const at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha, at::Tensor& out) {
  const bool is_dense = self.layout() == at::kStrided;
  RequireKernel(
      (other.layout() == at::kSparseCsr || other.layout() == at::kSparseCsc) && other.dim() == 2 + other.dense_dim() &&
      self.sizes() == other.sizes() && self.layout() == out.layout() &&
      (is_dense || (self.layout() == other.layout() && self.dtype() == out.dtype() && other.dtype() == out.dtype())));
  if (is_dense) return at::add_out(out, self, other.to_sparse(), alpha);
  const at::Tensor sum = self.to_sparse().add(other.to_sparse(), alpha).coalesce().to_sparse(self.layout());
  const auto [starts, plain] = at::sparse_csr::getCompressedPlainIndices(sum);
  const at::ScalarType index_type = at::sparse_csr::getIndexDtype(self);
  at::sparse_csr::get_sparse_csr_impl(out)->set_member_tensors(starts.to(index_type), plain.to(index_type),
                                                               sum.values(), sum.sizes());
  return out;
}

// By a number, or by a dense tensor that broadcasts to the sparse one.
at::Tensor& MultiplySparse(const at::Tensor& self, const at::Tensor& other, at::Tensor& out) {
  const at::Tensor& sparse = self.is_sparse() ? self : other;
  const at::Tensor& dense = self.is_sparse() ? other : self;
  RequireKernel(sparse.is_sparse() && out.is_sparse() && dense.layout() == at::kStrided &&
                at::is_expandable_to(dense.sizes(), sparse.sizes()) &&
                at::canCast(at::result_type(self, other), out.scalar_type()));
  const at::Tensor factors = dense.dim() == 0 ? dense : dense.expand(sparse.sizes()).index(IndexRows(sparse));
  return Replace(
      out, NewSparse(sparse._indices().clone(), sparse._values().mul(factors), sparse.sizes(), sparse.is_coalesced()));
}

// The values of the coalesced `sparse` at `indices`, or zeros.
at::Tensor ValuesAt(const at::Tensor& sparse, const at::Tensor& indices) {
  const at::Tensor values = sparse._values();
  at::DimVector sizes(values.sizes());
  sizes[0] = indices.size(1);
  if (sparse._nnz() == 0) return values.new_zeros(sizes);
  const at::Tensor held = FlattenIndices(sparse._indices(), sparse.sizes()).contiguous();
  const at::Tensor wanted = FlattenIndices(indices, sparse.sizes()).contiguous();
  const at::Tensor nearest = at::searchsorted(held, wanted).clamp_max_(sparse._nnz() - 1);
  std::fill(sizes.begin() + 1, sizes.end(), 1);
  return values.index_select(0, nearest).masked_fill_(held.index_select(0, nearest).ne(wanted).view(sizes), 0);
}

at::Tensor SparseMask(const at::Tensor& self, const at::Tensor& mask) {
  RequireKernel(mask.is_sparse() && mask.sparse_dim() > 0 && self.sizes() == mask.sizes() &&
                (!self.is_sparse() || self.sparse_dim() == mask.sparse_dim()));
  if (self.is_same(mask)) return self;
  const at::Tensor values = self.is_sparse() ? ValuesAt(self.coalesce(), mask._indices()) : self.index(IndexRows(mask));
  return NewSparse(mask._indices().clone(), values, mask.sizes(), mask.is_coalesced());
}

at::Tensor CompressRows(const at::Tensor& rows, int64_t size, bool as_int32) {
  RequireKernel(rows.dim() == 1);
  return at::searchsorted(rows.contiguous(), at::arange(size + 1, rows.options()), as_int32);
}

at::Tensor ExpandRows(const at::Tensor& row_starts, const at::Tensor& columns, bool as_int32, bool transpose) {
  RequireKernel(row_starts.dim() == 1 && columns.dim() == 1);
  const at::Tensor positions = at::arange(columns.numel(), row_starts.options());
  const at::Tensor rows = at::searchsorted(row_starts.slice(0, 1).contiguous(), positions, as_int32, /*right=*/true);
  return at::stack({transpose ? columns : rows, transpose ? rows : columns}).to(rows.scalar_type());
}

}  // namespace

MYDEV_COMMON_OPS(table) {
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(&FlattenIndices);
  ReuseAten(table, {"_to_sparse", "_to_sparse.sparse_dim", "_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr",
                    "_to_sparse_bsc"});

  OpTable& coo = OpTable::For(c10::DispatchKey::Sparse);
  OpTable& compressed = OpTable::For(c10::DispatchKey::SparseCsr);
  coo.Add("add.out", &Add);
  if (mydev::GetEngine().traits().host_memory) {
    coo.Add("mul.out", &FallBack);
    compressed.Add("add.out", &FallBack);
  } else {
    coo.Add("mul.out", &MultiplySparse);
    coo.Add("_coalesce", &Coalesce);
    coo.Add("sparse_mask", &SparseMask);
    compressed.Add("add.out", &AddCompressed);
  }
  ReuseAten(coo, coo.Missing(mydev::Cat(kReusedInAllLayouts, kReusedInCoo)));
  ReuseAten(compressed, compressed.Missing(mydev::Cat(kReusedInAllLayouts, kReusedInCompressed)));
}

MYDEV_CUDA_OPS(table) {
  table.Add("_convert_indices_from_coo_to_csr", "out", &CompressRows);
  table.Add("_convert_indices_from_csr_to_coo", "out", &ExpandRows);
}

}  // namespace torch_mydev
