// mm, addmm and bmm in float32, which linear and matmul are made of.
#include "csrc/host/gemm/gemm.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::Matrices;

Matrices MatricesOf(const at::Tensor& tensor) {
  return {Floats(tensor), tensor.dim() == 3 ? tensor.stride(0) : 0, tensor.stride(-2),
          tensor.size(-1) == 1 ? 1 : tensor.stride(-1)};
}

at::Tensor WithContiguousRows(const mydev::host::Processor& processor, const at::Tensor& tensor) {
  const Matrices matrices = MatricesOf(tensor);
  if (matrices.column_stride == 1) return tensor;
  if (matrices.row_stride != 1) return tensor.contiguous();
  at::Tensor copy = NewTensor(tensor.sizes(), at::kFloat);
  CopyTransposed(processor, matrices, tensor.dim() == 3 ? tensor.size(0) : 1, tensor.size(-2), tensor.size(-1),
                 MutableFloats(copy));
  return copy;
}

void MultiplyInto(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right, const float* bias) {
  const mydev::host::Processor processor = GetProcessor();
  const at::Tensor a = WithContiguousRows(processor, left);
  const at::Tensor b = right.stride(-1) == 1 || right.stride(-2) == 1 ? right : right.contiguous();
  const mydev::host::Gemm gemm = {.batch = out.dim() == 3 ? out.size(0) : 1,
                                  .rows = out.size(-2),
                                  .columns = out.size(-1),
                                  .depth = a.size(-1),
                                  .a = MatricesOf(a),
                                  .b = MatricesOf(b),
                                  .c = MutableFloats(out),
                                  .c_batch_stride = out.size(-2) * out.size(-1),
                                  .c_row_stride = out.size(-1),
                                  .column_bias = bias};
  Check(Multiply(processor, gemm));
}

// The classes of shape that are left to MKL.
bool IsWorthwhile(const at::Tensor& a, const at::Tensor& b) {
  const int64_t rows = a.size(-2);
  const int64_t columns = b.size(-1);
  const bool lanes_mostly_empty = columns < 8;
  const bool transposing_dominates = a.stride(-1) != 1 && a.numel() > 1 << 16 && columns < 256;
  const bool many_tiny_matrices = a.dim() == 3 && a.size(0) > 64 && a.size(-1) < 32 && rows * columns < 256;
  return !lanes_mostly_empty && !transposing_dominates && !many_tiny_matrices;
}

bool CanMultiply(const at::Tensor& a, const at::Tensor& b, int64_t dims) {
  return IsAddressableFloat(a) && IsAddressableFloat(b) && a.dim() == dims && b.dim() == dims &&
         a.size(-1) == b.size(-2) && (dims == 2 || a.size(0) == b.size(0)) && IsWorthwhile(a, b);
}

bool IsBias(const at::Tensor& bias, const at::Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  const auto is_one = [](const at::Scalar& value) { return !value.isComplex() && value.toDouble() == 1; };
  return IsContiguousFloat(bias) && (bias.dim() == 1 || bias.dim() == 2) && bias.size(-1) == b.size(1) &&
         bias.numel() == b.size(1) && is_one(beta) && is_one(alpha);
}

at::DimVector ProductSizes(const at::Tensor& a, const at::Tensor& b) {
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(-1);
  return sizes;
}

bool CanReceive(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b) {
  return IsContiguousFloat(out) && out.sizes() == at::IntArrayRef(ProductSizes(a, b)) && !out.is_alias_of(a) &&
         !out.is_alias_of(b);
}

at::Tensor NewProduct(const at::Tensor& a, const at::Tensor& b, const float* bias) {
  at::Tensor out = NewTensor(ProductSizes(a, b), at::kFloat);
  MultiplyInto(out, a, b, bias);
  return out;
}

template <int64_t kDims>
std::optional<at::Tensor> Product(const at::Tensor& a, const at::Tensor& b) {
  if (!CanMultiply(a, b, kDims)) return std::nullopt;
  return NewProduct(a, b, nullptr);
}

template <int64_t kDims>
at::Tensor* ProductOut(const at::Tensor& a, const at::Tensor& b, at::Tensor& out) {
  if (!CanMultiply(a, b, kDims) || !CanReceive(out, a, b)) return nullptr;
  MultiplyInto(out, a, b, nullptr);
  return &out;
}

std::optional<at::Tensor> Addmm(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b,
                                const at::Scalar& beta, const at::Scalar& alpha) {
  if (!CanMultiply(a, b, 2) || !IsBias(bias, b, beta, alpha)) return std::nullopt;
  return NewProduct(a, b, Floats(bias));
}

at::Tensor* AddmmOut(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b, const at::Scalar& beta,
                     const at::Scalar& alpha, at::Tensor& out) {
  if (!CanMultiply(a, b, 2) || !IsBias(bias, b, beta, alpha) || !CanReceive(out, a, b) || out.is_alias_of(bias))
    return nullptr;
  MultiplyInto(out, a, b, Floats(bias));
  return &out;
}

}  // namespace

MYDEV_HOST_OPS(table) {
  if (!HasOwnKernels()) return;
  table.Add("mm", &Product<2>);
  table.Add("mm.out", &ProductOut<2>);
  table.Add("bmm", &Product<3>);
  table.Add("bmm.out", &ProductOut<3>);
  table.Add("addmm", &Addmm);
  table.Add("addmm.out", &AddmmOut);
}

}  // namespace torch_mydev::host
