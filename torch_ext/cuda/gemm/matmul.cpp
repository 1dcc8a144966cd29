#include "torch_ext/cuda/gemm/matmul.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_addmm_activation_meta.h>
#include <ATen/ops/addmm_meta.h>
#include <ATen/ops/addmv_meta.h>
#include <ATen/ops/baddbmm_meta.h>
#include <ATen/ops/bmm_meta.h>
#include <ATen/ops/mm_meta.h>

#include "csrc/cuda/gemm/gemm.h"
#include "torch_ext/common/matmul.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using at::Scalar;
using at::Tensor;
using mydev::device::Activation;

// What is added to a product, and the two factors.
struct Addition {
  Tensor addend;
  Scalar beta = 0;
  Scalar alpha = 1;
  Activation activation = Activation::kNone;
};

mydev::Scalar Factor(const Scalar& value, at::ScalarType type) {
  if (at::isComplexType(type)) return std::complex<double>(value.toComplexDouble());
  if (at::isFloatingType(type)) return value.toDouble();
  return value.toLong();
}

void Multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Addition& addition = {}) {
  const at::ScalarType type = a.scalar_type();
  CheckSameDType(a, b);
  RequireDType(type, kIntegers | kFloats | kComplexes);
  at::assert_no_internal_overlap(out);
  if (out.is_conj() || out.is_neg()) {
    const Tensor plain = NewTensor(out.sizes(), out.scalar_type());
    Multiply(plain, a, b, addition);
    out.copy_(plain);
    return;
  }
  mydev::cuda::GemmOptions options = {std::nullopt, Factor(addition.alpha, type), Factor(addition.beta, type),
                                      addition.activation, type == at::kFloat && AllowsTf32()};
  if (addition.addend.defined()) {
    TORCH_CHECK(at::is_expandable_to(addition.addend.sizes(), out.sizes()), "The size of input, ",
                addition.addend.sizes(), ", cannot be expanded to the size of the product, ", out.sizes());
    options.addend = In(addition.addend);
  }
  Check(mydev::cuda::Gemm(Out(out), In(a), In(b), options, OpStream()));
}

// The out_dtype overloads, and _int_mm. `out` may be undefined.
Tensor MultiplyInto(Tensor out, at::ScalarType type, const Tensor& a, const Tensor& b, int64_t rank,
                    const Addition& addition = {}) {
  CheckProductShapes(a, b, rank);
  const at::DimVector sizes = ProductSizes(a, b);
  if (out.defined()) {
    PrepareOut(out, sizes, type);
  } else {
    out = NewTensor(sizes, type);
  }
  Multiply(out, a, b, addition);
  return out;
}

Tensor MultiplyAs(const Tensor& out, at::ScalarType type, const Tensor& a, const Tensor& b, int64_t rank,
                  const Addition& addition = {}) {
  CheckProductAs(type, a, b, rank, addition.addend);
  return MultiplyInto(out, type, a, b, rank, addition);
}

void AddOutTypeOverloads(OpTable& table, const std::string& plain, const std::string& adding, int64_t rank) {
  table.Add(plain + ".dtype",
            [rank](const Tensor& a, const Tensor& b, at::ScalarType type) { return MultiplyAs({}, type, a, b, rank); });
  table.Add(plain + ".dtype_out",
            [rank](const Tensor& a, const Tensor& b, at::ScalarType type, Tensor& out) -> Tensor& {
              MultiplyAs(out, type, a, b, rank);
              return out;
            });
  table.Add(adding + ".dtype",
            [rank](const Tensor& self, const Tensor& a, const Tensor& b, at::ScalarType type, const Scalar& beta,
                   const Scalar& alpha) { return MultiplyAs({}, type, a, b, rank, {self, beta, alpha}); });
  table.Add(adding + ".dtype_out",
            [rank](const Tensor& self, const Tensor& a, const Tensor& b, at::ScalarType type, const Scalar& beta,
                   const Scalar& alpha, Tensor& out) -> Tensor& {
              MultiplyAs(out, type, a, b, rank, {self, beta, alpha});
              return out;
            });
}

Tensor IntMm(const Tensor& out, const Tensor& a, const Tensor& b) {
  // The CPU also takes a uint8 first operand.
  RequireDType(a.scalar_type(), {at::kChar});
  return MultiplyInto(out, at::kInt, a, b, 2);
}

// The batch becomes part of the depth.
Tensor AddBmm(const Tensor& out, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
              const Scalar& alpha) {
  CheckProductShapes(a, b, 3);
  CheckSameDType(self, a);
  return MultiplyInto(out, a.scalar_type(), a.transpose(0, 1).flatten(1), b.flatten(0, 1), 2, {self, beta, alpha});
}

Tensor Dot(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got ", a.dim(), "D and ", b.dim(), "D tensors");
  TORCH_CHECK(a.dtype() == b.dtype(), "dot : expected both vectors to have same dtype, but found ", a.scalar_type(),
              " and ", b.scalar_type());
  TORCH_CHECK(a.numel() == b.numel(), "inconsistent tensor size, expected tensor [", a.numel(), "] and src [",
              b.numel(), "] to have the same number of elements, but got ", a.numel(), " and ", b.numel(),
              " elements respectively");
  Tensor out = NewTensor({}, a.scalar_type());
  Multiply(out.view({1, 1}), a.unsqueeze(0), b.unsqueeze(1));
  return out;
}

void Mm(const Prepared& op, const Tensor& a, const Tensor& b) { Multiply(op.output(), a, b); }

void AddMm(const Prepared& op, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
           const Scalar& alpha) {
  Multiply(op.output(), a, b, {self, beta, alpha});
}

void AddMmActivation(const Prepared& op, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                     const Scalar& alpha, bool use_gelu) {
  RequireDType(a.scalar_type(), kFloats);
  Multiply(op.output(), a, b, {self, beta, alpha, use_gelu ? Activation::kGelu : Activation::kRelu});
}

void AddMv(const Prepared& op, const Tensor& self, const Tensor& matrix, const Tensor& vector, const Scalar& beta,
           const Scalar& alpha) {
  CheckSameDType(op.output(), matrix);
  Multiply(op.output().unsqueeze(0), vector.unsqueeze(0), matrix.t(), {self, beta, alpha});
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddStructured<structured_mm>(table, "mm", "out", &Mm);
  AddStructured<structured_bmm>(table, "bmm", "out", &Mm);
  AddStructured<structured_addmm>(table, "addmm", "out", &AddMm);
  AddStructured<structured_baddbmm>(table, "baddbmm", "out", &AddMm);
  AddStructured<structured__addmm_activation>(table, "_addmm_activation", "out", &AddMmActivation);
  AddStructured<structured_addmv>(table, "addmv", "out", &AddMv);
  AddOutTypeOverloads(table, "mm", "addmm", 2);
  AddOutTypeOverloads(table, "bmm", "baddbmm", 3);

  table.Add("dot", &Dot);
  table.Add("vdot", [](const Tensor& a, const Tensor& b) { return Dot(a.conj(), b); });
  table.Add("_int_mm", [](const Tensor& a, const Tensor& b) { return IntMm({}, a, b); });
  table.Add("_int_mm.out", [](const Tensor& a, const Tensor& b, Tensor& out) -> Tensor& {
    IntMm(out, a, b);
    return out;
  });
  table.Add("addbmm", [](const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                         const Scalar& alpha) { return AddBmm({}, self, a, b, beta, alpha); });
  table.Add("addbmm.out",
            [](const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha,
               Tensor& out) -> Tensor& {
              AddBmm(out, self, a, b, beta, alpha);
              return out;
            });
  table.Add("addbmm_",
            [](Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) -> Tensor& {
              // Alone among in-place ops, PyTorch's grows a `self` that is broadcast.
              const Tensor result = AddBmm({}, self, a, b, beta, alpha);
              if (self.sizes() != result.sizes()) self.resize_(result.sizes());
              return self.copy_(result);
            });
}

}  // namespace torch_mydev
