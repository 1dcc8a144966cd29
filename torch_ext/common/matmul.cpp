#include "torch_ext/common/matmul.h"

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {

void CheckProductShapes(const at::Tensor& a, const at::Tensor& b, int64_t rank) {
  TORCH_CHECK(ShapesAgree(a, b, rank), mydev::CurrentOpName(), "(): shapes cannot be multiplied (", a.sizes(), " and ",
              b.sizes(), "). Pass two ", rank, "D tensors whose inner sizes agree.");
}

void CheckSameDType(const at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(a.dtype() == b.dtype(), mydev::CurrentOpName(),
              "(): expected m1 and m2 to have the same dtype, but got: ", a.dtype(), " != ", b.dtype(),
              ". Convert one of them.");
}

void CheckProductAs(at::ScalarType type, const at::Tensor& a, const at::Tensor& b, int64_t rank,
                    const at::Tensor& addend) {
  CheckProductShapes(a, b, rank);
  CheckSameDType(a, b);
  TORCH_CHECK(type == a.scalar_type() || (type == at::kFloat && at::isReducedFloatingType(a.scalar_type())),
              mydev::CurrentOpName(),
              "(): out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs, but it is ", type,
              " for inputs of ", a.scalar_type());
  TORCH_CHECK(!addend.defined() || addend.scalar_type() == type || addend.dtype() == a.dtype(), mydev::CurrentOpName(),
              "(): self dtype must match either out_dtype or mat1 dtype, but it is ", addend.scalar_type());
}

}  // namespace torch_mydev
