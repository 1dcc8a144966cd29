// Elementary functions of one tensor.
#include <ATen/Dispatch.h>
#include <ATen/ops/acos_meta.h>
#include <ATen/ops/acosh_meta.h>
#include <ATen/ops/asin_meta.h>
#include <ATen/ops/asinh_meta.h>
#include <ATen/ops/atan_meta.h>
#include <ATen/ops/atanh_meta.h>
#include <ATen/ops/bitwise_not_meta.h>
#include <ATen/ops/ceil_meta.h>
#include <ATen/ops/cos_meta.h>
#include <ATen/ops/cosh_meta.h>
#include <ATen/ops/erf_meta.h>
#include <ATen/ops/erfc_meta.h>
#include <ATen/ops/erfinv_meta.h>
#include <ATen/ops/exp2_meta.h>
#include <ATen/ops/exp_meta.h>
#include <ATen/ops/expm1_meta.h>
#include <ATen/ops/floor_meta.h>
#include <ATen/ops/frac_meta.h>
#include <ATen/ops/isneginf_meta.h>
#include <ATen/ops/isposinf_meta.h>
#include <ATen/ops/lgamma_meta.h>
#include <ATen/ops/log10_meta.h>
#include <ATen/ops/log1p_meta.h>
#include <ATen/ops/log2_meta.h>
#include <ATen/ops/log_meta.h>
#include <ATen/ops/neg_meta.h>
#include <ATen/ops/reciprocal_meta.h>
#include <ATen/ops/round_meta.h>
#include <ATen/ops/rsqrt_meta.h>
#include <ATen/ops/sgn_meta.h>
#include <ATen/ops/sigmoid_meta.h>
#include <ATen/ops/sign_meta.h>
#include <ATen/ops/signbit_meta.h>
#include <ATen/ops/sin_meta.h>
#include <ATen/ops/sinh_meta.h>
#include <ATen/ops/sqrt_meta.h>
#include <ATen/ops/tan_meta.h>
#include <ATen/ops/tanh_meta.h>
#include <ATen/ops/trunc_meta.h>

#include <cmath>
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr std::string_view kUnaryFile = "unary.cuh";

void RoundToDecimals(const Prepared& prepared, const at::Tensor& /*self*/, int64_t decimals) {
  if (decimals == 0) return Pointwise{{"math.cuh", "round"}, kNonBoolReals}.Run(prepared.iterator());
  Pointwise{{kUnaryFile, decimals > 0 ? "round_to_fraction" : "round_to_multiple"}, kFloats}.Run(
      prepared.iterator(), {std::pow(10.0, std::abs(decimals))});
}

void NanToNum(at::TensorIteratorBase& iterator, std::optional<double> nan, std::optional<double> positive,
              std::optional<double> negative) {
  const double largest =
      AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, c10::toRealValueType(iterator.dtype()), "nan_to_num",
                                      [] { return static_cast<double>(std::numeric_limits<scalar_t>::max()); });
  Pointwise{{kUnaryFile, "nan_to_num"}, kInexact}.Run(
      iterator, {nan.value_or(0.0), positive.value_or(largest), negative.value_or(-largest)});
}

// Its outputs differ in dtype, so the iterator has no common one.
void Frexp(at::TensorIteratorBase& iterator) {
  RequireDType(iterator.dtype(), kFloats);
  Check(mydev::cuda::Map({"math.cuh", "frexp"}, DTypeOf(iterator.dtype()), Out(iterator.output(0)),
                         {In(iterator.input()), mydev::cuda::Operand::Result(Out(iterator.output(1)))}, OpStream()));
}

template <class Meta>
void AddUnary(OpTable& table, const char* name, DTypeSet dtypes, bool vectorize = true) {
  AddPointwise<Meta>(table, name, "out", {{kUnaryFile, name, vectorize}, dtypes});
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  using namespace at::native;
  AddUnary<structured_exp>(table, "exp", kInexact);
  AddUnary<structured_exp2>(table, "exp2", kInexact);
  AddUnary<structured_expm1>(table, "expm1", kInexact);
  AddUnary<structured_log>(table, "log", kInexact);
  AddUnary<structured_log2>(table, "log2", kInexact);
  AddUnary<structured_log10>(table, "log10", kInexact);
  AddUnary<structured_log1p>(table, "log1p", kInexact);
  AddUnary<structured_sqrt>(table, "sqrt", kInexact);
  AddUnary<structured_rsqrt>(table, "rsqrt", kInexact);
  AddUnary<structured_reciprocal>(table, "reciprocal", kInexact);
  AddUnary<structured_sigmoid>(table, "sigmoid", kInexact);
  AddUnary<structured_tanh>(table, "tanh", kInexact);
  AddUnary<structured_sin>(table, "sin", kInexact, kNoVectors);
  AddUnary<structured_cos>(table, "cos", kInexact, kNoVectors);
  AddUnary<structured_tan>(table, "tan", kInexact, kNoVectors);
  AddUnary<structured_asin>(table, "asin", kInexact, kNoVectors);
  AddUnary<structured_acos>(table, "acos", kInexact, kNoVectors);
  AddUnary<structured_atan>(table, "atan", kInexact, kNoVectors);
  AddUnary<structured_sinh>(table, "sinh", kInexact, kNoVectors);
  AddUnary<structured_cosh>(table, "cosh", kInexact, kNoVectors);
  AddUnary<structured_asinh>(table, "asinh", kInexact, kNoVectors);
  AddUnary<structured_acosh>(table, "acosh", kInexact, kNoVectors);
  AddUnary<structured_atanh>(table, "atanh", kInexact, kNoVectors);
  AddUnary<structured_erf>(table, "erf", kFloats);
  AddUnary<structured_erfc>(table, "erfc", kFloats, kNoVectors);
  AddUnary<structured_erfinv>(table, "erfinv", kFloats, kNoVectors);
  AddUnary<structured_lgamma>(table, "lgamma", kFloats, kNoVectors);

  AddUnary<structured_floor>(table, "floor", kNonBoolReals);
  AddUnary<structured_ceil>(table, "ceil", kNonBoolReals);
  AddUnary<structured_trunc>(table, "trunc", kNonBoolReals);
  AddUnary<structured_round>(table, "round", kNonBoolReals);
  AddStructured<structured_round_decimals>(table, "round.decimals", "decimals_out", &RoundToDecimals);
  AddUnary<structured_frac>(table, "frac", kFloats);

  AddUnary<structured_neg>(table, "neg", kNumbers);
  AddUnary<structured_sign>(table, "sign", kReals);
  AddPointwise<structured_sgn>(table, "sgn", "out", {{kUnaryFile, "sign"}, kNumbers});
  AddUnary<structured_signbit>(table, "signbit", kReals);
  AddUnary<structured_isposinf>(table, "isposinf", kReals);
  AddUnary<structured_isneginf>(table, "isneginf", kReals);
  AddUnary<structured_bitwise_not>(table, "bitwise_not", kBools | kIntegers);

  AddPointwise(abs_stub, {{kUnaryFile, "abs"}, kNumbers});
  AddPointwise(angle_stub, {{kUnaryFile, "angle", kNoVectors}, kInexact});
  AddPointwise(conj_physical_stub, {{kUnaryFile, "conj"}, kNumbers});
  AddPointwise(logical_not_stub, {{kUnaryFile, "logical_not"}, kNumbers});
  nan_to_num_stub.set_privateuse1_dispatch_ptr(&NanToNum);
  frexp_stub.set_privateuse1_dispatch_ptr(&Frexp);
  ReuseAten(table, {"abs.out", "angle", "angle.out", "conj_physical.out", "logical_not.out", "nan_to_num.out",
                    "frexp.Tensor_out", "isnan"});
}

}  // namespace torch_mydev
