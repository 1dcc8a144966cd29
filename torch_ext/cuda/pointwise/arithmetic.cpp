// Arithmetic on two or three tensors.
#include <ATen/ScalarOps.h>
#include <ATen/ops/add_meta.h>
#include <ATen/ops/addcdiv_meta.h>
#include <ATen/ops/addcmul_meta.h>
#include <ATen/ops/atan2_meta.h>
#include <ATen/ops/copysign_meta.h>
#include <ATen/ops/div_meta.h>
#include <ATen/ops/fmod_meta.h>
#include <ATen/ops/gcd_meta.h>
#include <ATen/ops/heaviside_meta.h>
#include <ATen/ops/hypot_meta.h>
#include <ATen/ops/lcm_meta.h>
#include <ATen/ops/lerp_meta.h>
#include <ATen/ops/logaddexp2_meta.h>
#include <ATen/ops/logaddexp_meta.h>
#include <ATen/ops/mul_meta.h>
#include <ATen/ops/nextafter_meta.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/pow_meta.h>
#include <ATen/ops/remainder_meta.h>
#include <ATen/ops/sub_meta.h>

#include "csrc/cuda/pointwise/copy.h"
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/arithmetic.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/numbers.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::cuda::Operand;

constexpr std::string_view kArithmeticFile = "arithmetic.cuh";
constexpr Pointwise kTrueDivide{{"math.cuh", "truediv"}, kInexact, Numbers::kExact};

// A division whose integer form reports a zero divisor, as the CPU does.
void Divide(std::string_view function, const at::TensorIteratorBase& iterator, Numbers numbers) {
  const Pointwise op{{kArithmeticFile, function, kNoVectors}, kNonBoolReals, numbers};
  if (!kIntegers.contains(iterator.common_dtype())) return op.Run(iterator);
  const at::Tensor& divisor = iterator.input(1);
  TORCH_CHECK(!divisor.is_cpu() || iterator.numel() == 0 || divisor.item().toDouble() != 0, "ZeroDivisionError");
  op.Run(iterator, {ErrorOperand("ZeroDivisionError: an element of the integer divisor is 0")});
}

void DivideWithMode(const Prepared& prepared, const at::Tensor& /*self*/, const at::Tensor& /*other*/,
                    std::optional<std::string_view> rounding) {
  if (!rounding) return kTrueDivide.Run(prepared.iterator());
  Divide(*rounding == "floor" ? "floordiv" : "truncdiv", prepared.iterator(), Numbers::kExact);
}

auto Modulo(std::string_view function) {
  return [function](const Prepared& prepared, const at::Tensor& /*self*/, const at::Tensor& /*other*/) {
    Divide(function, prepared.iterator(), Numbers::kRounded);
  };
}

void PowerOfTensor(const Prepared& prepared, const at::Tensor& /*self*/, const at::Scalar& exponent) {
  const at::TensorIteratorBase& iterator = prepared.iterator();
  const auto value = std::complex<double>(exponent.toComplexDouble());
  if (value == 0.0) return Check(mydev::cuda::Fill(Out(prepared.output()), true, OpStream()));
  if (const auto function = PowerShortcut(exponent)) return Pointwise{*function, kNumbers}.Run(iterator);
  Pointwise{{"math.cuh", "pow", kNoVectors}, kNonBoolReals | kComplexes}.Run(
      iterator, {ElementOf(exponent, iterator.common_dtype())});
}

void PowerOfNumber(const Prepared& prepared, const at::Scalar& base, const at::Tensor& exponent) {
  at::Tensor out = prepared.output();
  at::pow_out(out, at::native::wrapped_scalar_tensor(base), exponent);
}

void NextAfter(const Prepared& prepared, const at::Tensor& /*self*/, const at::Tensor& /*other*/) {
  const at::ScalarType type = prepared.iterator().common_dtype();
  const std::string_view function = type == at::kHalf       ? "nextafter_in<Half>"
                                    : type == at::kBFloat16 ? "nextafter_in<BFloat16>"
                                                            : "nextafter";
  Pointwise{{kArithmeticFile, function}, kFloats}.Run(prepared.iterator());
}

}  // namespace

std::optional<mydev::cuda::DeviceFunction> PowerShortcut(const at::Scalar& exponent) {
  constexpr std::pair<double, std::string_view> kShortcuts[] = {
      {1, "identity"}, {2, "square"},      {3, "cube"},           {0.5, "sqrt"},
      {-0.5, "rsqrt"}, {-1, "reciprocal"}, {-2, "inverse_square"}};
  for (const auto& [value, function] : kShortcuts) {
    if (exponent.toComplexDouble() == value) return mydev::cuda::DeviceFunction{kArithmeticFile, function};
  }
  return std::nullopt;
}

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  using namespace at::native;

  AddPointwise<structured_add_Tensor>(table, "add.Tensor", "out",
                                      {{"math.cuh", "add_scaled"}, kNumbers, Numbers::kExact});
  AddPointwise<structured_sub_Tensor>(table, "sub.Tensor", "out",
                                      {{"math.cuh", "sub_scaled"}, kNumbers, Numbers::kExact});
  AddPointwise<structured_mul_Tensor>(table, "mul.Tensor", "out",
                                      {{"math.cuh", "mul"}, kNumbers | kWideUnsigned, Numbers::kExact});
  AddPointwise<structured_div_Tensor>(table, "div.Tensor", "out", kTrueDivide);
  AddStructured<structured_div_Tensor_mode>(table, "div.Tensor_mode", "out_mode", &DivideWithMode);
  AddStructured<structured_fmod_Tensor>(table, "fmod.Tensor", "Tensor_out", Modulo("fmod"));
  AddStructured<structured_remainder_Tensor>(table, "remainder.Tensor", "Tensor_out", Modulo("remainder"));
  div_floor_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIteratorBase& iterator) { Divide("floordiv", iterator, Numbers::kExact); });

  AddPointwise<structured_pow_Tensor_Tensor>(table, "pow.Tensor_Tensor", "Tensor_Tensor_out",
                                             {{"math.cuh", "pow", kNoVectors}, kNonBoolReals | kComplexes});
  AddStructured<structured_pow_Tensor_Scalar>(table, "pow.Tensor_Scalar", "Tensor_Scalar_out", &PowerOfTensor);
  AddStructured<structured_pow_Scalar>(table, "pow.Scalar", "Scalar_out", &PowerOfNumber);

  AddPointwise<structured_addcmul>(table, "addcmul", "out", {{kArithmeticFile, "addcmul"}, kNonBoolReals | kComplexes});
  AddPointwise<structured_addcdiv>(table, "addcdiv", "out", {{kArithmeticFile, "addcdiv"}, kInexact});
  AddPointwise<structured_lerp_Scalar>(table, "lerp.Scalar", "Scalar_out", {{kArithmeticFile, "lerp"}, kInexact});
  AddPointwise<structured_lerp_Tensor>(table, "lerp.Tensor", "Tensor_out", {{kArithmeticFile, "lerp"}, kInexact});

  AddPointwise<structured_atan2>(table, "atan2", "out", {{"math.cuh", "atan2", kNoVectors}, kFloats});
  AddPointwise<structured_hypot>(table, "hypot", "out", {{"math.cuh", "hypot"}, kFloats});
  AddPointwise<structured_copysign_Tensor>(table, "copysign.Tensor", "out", {{"math.cuh", "copysign"}, kFloats});
  AddPointwise<structured_heaviside>(table, "heaviside", "out", {{kArithmeticFile, "heaviside"}, kReals});
  AddPointwise<structured_gcd>(table, "gcd", "out", {{kArithmeticFile, "gcd", kNoVectors}, kIntegers});
  AddPointwise<structured_lcm>(table, "lcm", "out", {{kArithmeticFile, "lcm", kNoVectors}, kIntegers});
  AddPointwise<structured_logaddexp>(table, "logaddexp", "out", {{kArithmeticFile, "logaddexp", kNoVectors}, kInexact});
  AddPointwise<structured_logaddexp2>(table, "logaddexp2", "out",
                                      {{kArithmeticFile, "logaddexp2", kNoVectors}, kFloats});
  AddStructured<structured_nextafter>(table, "nextafter", "out", &NextAfter);

  AddPointwise(add_clamp_stub, {{kArithmeticFile, "add_clamped"}, kNonBoolReals});
  AddPointwise(complex_stub, {{kArithmeticFile, "make_complex"}, kFloats});
  AddPointwise(polar_stub, {{"math.cuh", "polar", kNoVectors}, kFloats});
  ReuseAten(table, {"rsub.Tensor", "floor_divide", "floor_divide_.Tensor", "floor_divide.out",
                    "remainder.Scalar_Tensor", "complex.out", "polar.out", "_add_relu.Tensor", "_add_relu_.Tensor",
                    "_add_relu.out", "_add_relu.Scalar", "_add_relu_.Scalar"});
}

}  // namespace torch_mydev
