// mm, addmm, bmm and baddbmm in float32, bfloat16 and float16, which linear and matmul are made of.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <string>

#include "csrc/host/gemm/gemm.h"
#include "torch_ext/common/matmul.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/compiled/launch.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using at::Scalar;
using at::Tensor;
using mydev::host::Matrices;

Matrices MatricesOf(const Tensor& tensor) {
  return {Elements(tensor), tensor.dim() == 3 ? tensor.stride(0) : 0, tensor.stride(-2),
          tensor.size(-1) == 1 ? 1 : tensor.stride(-1)};
}

Tensor WithContiguousRows(const Tensor& tensor) {
  const Matrices matrices = MatricesOf(tensor);
  if (matrices.column_stride == 1) return tensor;
  if (matrices.row_stride != 1) return tensor.contiguous();
  Tensor copy = NewTensor(tensor.sizes(), at::kFloat);
  CopyTransposed(GetProcessor(), matrices, tensor.dim() == 3 ? tensor.size(0) : 1, tensor.size(-2), tensor.size(-1),
                 MutableFloats(copy));
  return copy;
}

// `bias` may be undefined.
void MultiplyInto(const Tensor& out, const Tensor& left, const Tensor& right, const Tensor& bias = {}) {
  const Tensor a = WithContiguousRows(left);
  const Tensor b = right.stride(-1) == 1 || right.stride(-2) == 1 ? right : right.contiguous();
  const Tensor wide_bias = bias.defined() ? Converted(bias, at::kFloat) : bias;
  const mydev::host::Gemm gemm = {.batch = out.dim() == 3 ? out.size(0) : 1,
                                  .rows = out.size(-2),
                                  .columns = out.size(-1),
                                  .depth = a.size(-1),
                                  .a = MatricesOf(a),
                                  .b = MatricesOf(b),
                                  .c = MutableElements(out),
                                  .c_batch_stride = out.size(-2) * out.size(-1),
                                  .c_row_stride = out.size(-1),
                                  .column_bias = bias.defined() ? Floats(wide_bias) : nullptr};
  Launch<mydev::host::Gemm, mydev::host::Multiply>(gemm, out, gemm.a.data.data, gemm.b.data.data, gemm.c.data,
                                                   gemm.column_bias);
}

bool LeavesLanesMostlyEmpty(const Tensor& a, const Tensor& b) {
  return a.scalar_type() == at::kFloat && b.size(-1) < 8;
}

bool IsMostlyTransposing(const Tensor& a, const Tensor& b) {
  return a.scalar_type() == at::kFloat && a.stride(-1) != 1 && a.numel() > 1 << 16 && b.size(-1) < 256;
}

bool IsManyTinyMatrices(const Tensor& a, const Tensor& b) {
  return a.dim() == 3 && a.size(0) > 64 && a.size(-1) < 32 && a.size(-2) * b.size(-1) < 256;
}

bool SuitsNativeProducts(const Tensor& a, const Tensor& /*b*/) {
  return a.size(-2) > kMaxMemoryBoundRows && HasNativeProducts(a.scalar_type());
}

// The candidates that come before ours: ATen runs them, with MKL or oneDNN.
constexpr bool (*kLeftToAten[])(const Tensor&, const Tensor&) = {
    LeavesLanesMostlyEmpty,
    IsMostlyTransposing,
    IsManyTinyMatrices,
    SuitsNativeProducts,
};

bool CanMultiply(const Tensor& a, const Tensor& b, int64_t dims) {
  return IsAddressableReal(a) && IsAddressable(b) && a.dtype() == b.dtype() && ShapesAgree(a, b, dims);
}

bool ShouldMultiply(const Tensor& a, const Tensor& b, int64_t dims) {
  return CanMultiply(a, b, dims) && std::ranges::none_of(kLeftToAten, [&](auto suits) { return suits(a, b); });
}

bool CanReceive(const Tensor& out, const Tensor& a, const Tensor& b) {
  return IsAddressable(out) && out.dtype() == a.dtype() && out.is_contiguous() &&
         out.sizes() == at::IntArrayRef(ProductSizes(a, b)) && !out.is_alias_of(a) && !out.is_alias_of(b);
}

Tensor NewProduct(at::ScalarType type, const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  Tensor out = NewTensor(ProductSizes(a, b), type);
  MultiplyInto(out, a, b, bias);
  return out;
}

// Of halves, in float32. ATen has no such kernel, so any call that ours cannot take has its operands widened.
Tensor WideProduct(const Tensor& a, const Tensor& b) {
  if (HasOwnKernels() && !internal::IsHostCapturing() && CanMultiply(a, b, a.dim())) {
    return NewProduct(at::kFloat, a, b);
  }
  return a.dim() == 2 ? at::mm(a.to(at::kFloat), b.to(at::kFloat)) : at::bmm(a.to(at::kFloat), b.to(at::kFloat));
}

// beta * self + alpha * product.
struct Addition {
  const Tensor& self;
  const Scalar& beta;
  const Scalar& alpha;

  // Whether the GEMM can add it by itself.
  bool IsBias(const Tensor& b) const {
    return IsAddressable(self) && self.is_contiguous() && self.dim() > 0 && self.dim() <= b.dim() &&
           self.size(-1) == b.size(-1) && self.numel() == b.size(-1) && beta.equal(1) && alpha.equal(1);
  }

  // Whether it is worth further passes over a float32 product, as it is where ATen's product is slow.
  bool CanFollow(const Tensor& a, const Tensor& b) const {
    return IsHalf(a.scalar_type()) && IsAddressable(self) && !beta.isComplex() && !alpha.isComplex() &&
           alpha.toDouble() != 0 && at::is_expandable_to(self.sizes(), ProductSizes(a, b));
  }

  // A factor of zero hides NaNs.
  Tensor To(Tensor product) const {
    if (alpha.toDouble() == 0) product.zero_();
    if (alpha.toDouble() != 1) product.mul_(alpha);
    if (beta.toDouble() != 0) product.add_(self, beta.toDouble());
    return product;
  }
};

template <int64_t kDims>
std::optional<Tensor> Product(const Tensor& a, const Tensor& b) {
  if (!ShouldMultiply(a, b, kDims)) return std::nullopt;
  return NewProduct(a.scalar_type(), a, b);
}

template <int64_t kDims>
Tensor* ProductOut(const Tensor& a, const Tensor& b, Tensor& out) {
  if (!ShouldMultiply(a, b, kDims)) return nullptr;
  if (CanReceive(out, a, b)) {
    MultiplyInto(out, a, b);
    return &out;
  }
  return nullptr;
}

template <int64_t kDims>
std::optional<Tensor> AddProduct(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                                 const Scalar& alpha) {
  if (!ShouldMultiply(a, b, kDims) || self.dtype() != a.dtype()) return std::nullopt;
  const Addition addition{self, beta, alpha};
  if (kDims == 2 && addition.IsBias(b)) return NewProduct(a.scalar_type(), a, b, self);
  if (!addition.CanFollow(a, b)) return std::nullopt;
  return Converted(addition.To(WideProduct(a, b)), a.scalar_type());
}

template <int64_t kDims>
Tensor* AddProductOut(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha,
                      Tensor& out) {
  if (!ShouldMultiply(a, b, kDims) || self.dtype() != a.dtype() || !CanReceive(out, a, b)) return nullptr;
  const Addition addition{self, beta, alpha};
  if (kDims == 2 && addition.IsBias(b) && !out.is_alias_of(self)) {
    MultiplyInto(out, a, b, self);
    return &out;
  }
  return addition.CanFollow(a, b) ? &out.copy_(addition.To(WideProduct(a, b))) : nullptr;
}

template <int64_t kDims>
Tensor* AddProductInPlace(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  return AddProductOut<kDims>(self, a, b, beta, alpha, self);
}

template <int64_t kDims>
Tensor ProductAs(const Tensor& a, const Tensor& b, at::ScalarType type) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  CheckProductAs(type, a, b, kDims);
  if (type != a.scalar_type()) return WideProduct(a, b);
  return kDims == 2 ? a.mm(b) : a.bmm(b);
}

template <int64_t kDims>
Tensor AddProductAs(const Tensor& self, const Tensor& a, const Tensor& b, at::ScalarType type, const Scalar& beta,
                    const Scalar& alpha) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  CheckProductAs(type, a, b, kDims, self);
  if (type == a.scalar_type()) return kDims == 2 ? self.addmm(a, b, beta, alpha) : self.baddbmm(a, b, beta, alpha);
  return Addition{self.expand(ProductSizes(a, b)), beta, alpha}.To(WideProduct(a, b));
}

template <int64_t kDims>
void AddProducts(OpTable& table, const std::string& plain, const std::string& adding) {
  table.Add(plain + ".dtype", "dtype_out", &ProductAs<kDims>);
  table.Add(adding + ".dtype", "dtype_out", &AddProductAs<kDims>);
  if (!HasOwnKernels()) return;
  table.Add(plain, &Product<kDims>);
  table.Add(plain + ".out", &ProductOut<kDims>);
  table.Add(adding, &AddProduct<kDims>);
  table.Add(adding + ".out", &AddProductOut<kDims>);
  table.Add(adding + "_", &AddProductInPlace<kDims>);
}

}  // namespace

MYDEV_HOST_OPS(table) {
  AddProducts<2>(table, "mm", "addmm");
  AddProducts<3>(table, "bmm", "baddbmm");
}

}  // namespace torch_mydev::host
