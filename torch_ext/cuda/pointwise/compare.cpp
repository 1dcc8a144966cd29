// Comparisons, and logic on truth values and on bits.
#include <ATen/ops/bitwise_and_meta.h>
#include <ATen/ops/bitwise_left_shift_meta.h>
#include <ATen/ops/bitwise_or_meta.h>
#include <ATen/ops/bitwise_right_shift_meta.h>
#include <ATen/ops/bitwise_xor_meta.h>
#include <ATen/ops/eq.h>
#include <ATen/ops/eq_meta.h>
#include <ATen/ops/ge_meta.h>
#include <ATen/ops/gt_meta.h>
#include <ATen/ops/isin_meta.h>
#include <ATen/ops/le_meta.h>
#include <ATen/ops/lt_meta.h>
#include <ATen/ops/ne.h>
#include <ATen/ops/ne_meta.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/scalar_tensor.h>

#include "csrc/cuda/pointwise/copy.h"
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::cuda::Operand;

constexpr DTypeSet kEquatable = kNumbers | kWideUnsigned | kFloat8s;
constexpr DTypeSet kBits = kBools | kIntegers | kWideUnsigned;
// Searching this many values takes about as long as sorting them.
constexpr int64_t kMostUnsortedValues = 64;

template <class WithTensor, class WithScalar>
void AddComparison(OpTable& table, const char* name, DTypeSet dtypes) {
  const Pointwise op{{"math.cuh", name}, dtypes};
  AddPointwise<WithTensor>(table, mydev::Cat(name, ".Tensor"), "Tensor_out", op);
  AddPointwise<WithScalar>(table, mydev::Cat(name, ".Scalar"), "Scalar_out", op);
}

template <class Meta>
void AddBitwise(OpTable& table, const char* name, DTypeSet dtypes) {
  AddPointwise<Meta>(table, mydev::Cat(name, ".Tensor"), "Tensor_out", {{"math.cuh", name}, dtypes});
}

bool Equal(const at::Tensor& self, const at::Tensor& other) {
  return self.sizes() == other.sizes() && (self.numel() == 0 || at::eq(self, other).all().item().toBool());
}

void IsIn(const Prepared& prepared, const at::Tensor& elements, const at::Tensor& values, bool /*assume_unique*/,
          bool invert) {
  const mydev::Tensor out = Out(prepared.output());
  if (values.numel() == 0) return Check(mydev::cuda::Fill(out, invert, OpStream()));
  const at::ScalarType type = at::result_type(elements, values);
  RequireDType(type, kReals);
  const bool sort = values.numel() > kMostUnsortedValues;
  const at::Tensor flat = values.to(type).contiguous().view(-1);
  const at::Tensor searched = sort ? std::get<0>(flat.sort()) : flat;
  Check(mydev::cuda::Map(
      {"compare.cuh", sort ? "isin_sorted" : "isin_unsorted"}, DTypeOf(type), out,
      {ToOperand(elements, type), Operand::Address(In(searched).Select(0, 0)),
       Operand::Exact(values.numel(), mydev::DType::kInt64), Operand::Exact(invert, mydev::DType::kBool)},
      OpStream()));
}

void IsNumberIn(const Prepared& prepared, const at::Scalar& element, const at::Tensor& values, bool assume_unique,
                bool invert) {
  const at::Tensor number = at::scalar_tensor(element, at::TensorOptions(at::result_type(element, values)));
  prepared.output().resize_({});  // meta() leaves it empty.
  IsIn(prepared, number, values, assume_unique, invert);
}

void IsNumber(const Prepared& prepared, const at::Tensor& elements, const at::Scalar& value, bool /*assume_unique*/,
              bool invert) {
  at::Tensor out = prepared.output();
  invert ? at::ne_out(out, elements, value) : at::eq_out(out, elements, value);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  using namespace at::native;
  AddComparison<structured_eq_Tensor, structured_eq_Scalar>(table, "eq", kEquatable);
  AddComparison<structured_ne_Tensor, structured_ne_Scalar>(table, "ne", kEquatable);
  AddComparison<structured_lt_Tensor, structured_lt_Scalar>(table, "lt", kOrdered);
  AddComparison<structured_le_Tensor, structured_le_Scalar>(table, "le", kOrdered);
  AddComparison<structured_gt_Tensor, structured_gt_Scalar>(table, "gt", kOrdered);
  AddComparison<structured_ge_Tensor, structured_ge_Scalar>(table, "ge", kOrdered);
  table.Add("equal", &Equal);
  AddStructured<structured_isin_Tensor_Tensor>(table, "isin.Tensor_Tensor", "Tensor_Tensor_out", &IsIn);
  AddStructured<structured_isin_Scalar_Tensor>(table, "isin.Scalar_Tensor", "Scalar_Tensor_out", &IsNumberIn);
  AddStructured<structured_isin_Tensor_Scalar>(table, "isin.Tensor_Scalar", "Tensor_Scalar_out", &IsNumber);

  AddBitwise<structured_bitwise_and_Tensor>(table, "bitwise_and", kBits);
  AddBitwise<structured_bitwise_or_Tensor>(table, "bitwise_or", kBits);
  AddBitwise<structured_bitwise_xor_Tensor>(table, "bitwise_xor", kBits);
  AddBitwise<structured_bitwise_left_shift_Tensor>(table, "bitwise_left_shift", kIntegers);
  AddBitwise<structured_bitwise_right_shift_Tensor>(table, "bitwise_right_shift", kIntegers);
  AddPointwise(logical_and_stub, {{"math.cuh", "logical_and"}, kNumbers});
  AddPointwise(logical_or_stub, {{"math.cuh", "logical_or"}, kNumbers});
  AddPointwise(logical_xor_stub, {{"math.cuh", "logical_xor"}, kNumbers});
  AddPointwise(lshift_stub, {{"math.cuh", "bitwise_left_shift"}, kIntegers});
  AddPointwise(rshift_stub, {{"math.cuh", "bitwise_right_shift"}, kIntegers});
  ReuseAten(table, {"logical_and.out", "logical_or.out", "logical_xor.out", "__lshift__.Scalar", "__lshift__.Tensor",
                    "__ilshift__.Scalar", "__ilshift__.Tensor", "__rshift__.Scalar", "__rshift__.Tensor",
                    "__irshift__.Scalar", "__irshift__.Tensor"});
}

}  // namespace torch_mydev
