// Activations and their gradients.
#include <ATen/ops/elu_backward_meta.h>
#include <ATen/ops/elu_meta.h>
#include <ATen/ops/gelu_backward_meta.h>
#include <ATen/ops/gelu_meta.h>
#include <ATen/ops/glu_meta.h>
#include <ATen/ops/hardshrink_backward_meta.h>
#include <ATen/ops/hardshrink_meta.h>
#include <ATen/ops/hardsigmoid_backward_meta.h>
#include <ATen/ops/hardsigmoid_meta.h>
#include <ATen/ops/leaky_relu_backward_meta.h>
#include <ATen/ops/leaky_relu_meta.h>
#include <ATen/ops/logit_backward_meta.h>
#include <ATen/ops/mish_meta.h>
#include <ATen/ops/sigmoid_backward_meta.h>
#include <ATen/ops/silu_backward_meta.h>
#include <ATen/ops/silu_meta.h>
#include <ATen/ops/softplus_backward_meta.h>
#include <ATen/ops/softplus_meta.h>
#include <ATen/ops/softshrink_backward_meta.h>
#include <ATen/ops/softshrink_meta.h>
#include <ATen/ops/tanh_backward_meta.h>
#include <ATen/ops/threshold_backward_meta.h>
#include <ATen/ops/threshold_meta.h>

#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/numbers.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using bridge::GetScalar;
using mydev::cuda::Operand;

constexpr Pointwise ActivationOf(std::string_view function, DTypeSet dtypes = kFloats) {
  return {{"activation.cuh", function}, dtypes};
}

void RunThreshold(const Prepared& prepared, const at::Scalar& limit, const at::Scalar& value) {
  const at::ScalarType type = prepared.iterator().common_dtype();
  ActivationOf("threshold", kNonBoolReals)
      .Run(prepared.iterator(), {ComputeValueOf(limit, type), ComputeValueOf(value, type)});
}

void Threshold(const Prepared& prepared, const at::Tensor& /*self*/, const at::Scalar& limit, const at::Scalar& value) {
  RunThreshold(prepared, limit, value);
}

void ThresholdBackward(const Prepared& prepared, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                       const at::Scalar& limit) {
  RunThreshold(prepared, limit, 0);
}

// The CPU compares these with a limit of the tensor's own precision.
void RunShrink(std::string_view function, const Prepared& prepared, const at::Scalar& limit) {
  const at::TensorIteratorBase& iterator = prepared.iterator();
  ActivationOf(function).Run(iterator, {bridge::RoundTo(GetScalar(limit), iterator.common_dtype())});
}

void HardShrink(const Prepared& prepared, const at::Tensor& /*self*/, const at::Scalar& limit) {
  RunShrink("hardshrink", prepared, limit);
}

void ShrinkBackward(const Prepared& prepared, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                    const at::Scalar& limit) {
  RunShrink("shrink_backward", prepared, limit);
}

bool IsExactGelu(std::string_view approximate) {
  return at::native::get_gelutype_enum(approximate) == at::native::GeluType::None;
}

void Gelu(const Prepared& prepared, const at::Tensor& /*self*/, std::string_view approximate) {
  ActivationOf(IsExactGelu(approximate) ? "gelu" : "gelu_tanh").Run(prepared.iterator());
}

void GeluBackward(const Prepared& prepared, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                  std::string_view approximate) {
  ActivationOf(IsExactGelu(approximate) ? "gelu_backward" : "gelu_tanh_backward").Run(prepared.iterator());
}

void EluBackward(const Prepared& prepared, const at::Tensor& /*grad*/, const at::Scalar& alpha, const at::Scalar& scale,
                 const at::Scalar& input_scale, bool is_result, const at::Tensor& /*self_or_result*/) {
  ActivationOf(is_result ? "elu_backward_from_result" : "elu_backward")
      .Run(prepared.iterator(), {GetScalar(alpha), GetScalar(scale), GetScalar(input_scale)});
}

void LeakyReluBackward(const Prepared& prepared, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                       const at::Scalar& slope, bool /*is_result*/) {
  ActivationOf("leaky_relu_backward").Run(prepared.iterator(), {GetScalar(slope)});
}

void LogitBackward(const Prepared& prepared, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                   std::optional<double> margin) {
  ActivationOf("logit_backward").Run(prepared.iterator(), {margin.value_or(-1.0)});
}

// The iterator of meta() has borrowed two halves that no longer exist.
void Glu(const Prepared& prepared, const at::Tensor& self, int64_t dim) {
  RequireDType(self.scalar_type(), kFloats);
  const mydev::Tensor input = In(self);
  const int split = static_cast<int>(c10::maybe_wrap_dim(dim, self.dim()));
  const int64_t half = input.size(split) / 2;
  Check(mydev::cuda::Map(ActivationOf("glu").function, input.dtype(), Out(prepared.output()),
                         {input.Narrow(split, 0, half), input.Narrow(split, half, half)}, OpStream()));
}

std::tuple<at::Tensor&, at::Tensor&> LogSigmoidOut(const at::Tensor& self, at::Tensor& out, at::Tensor& buffer) {
  RequireDType(self.scalar_type(), kFloats);
  PrepareOut(out, self.sizes(), self.scalar_type());
  // log_sigmoid.out passes an empty buffer.
  buffer.resize_(self.sizes());
  Check(mydev::cuda::Map(ActivationOf("log_sigmoid").function, DTypeOf(self.scalar_type()), Out(out),
                         {In(self), Operand::Result(Out(buffer))}, OpStream()));
  return {out, buffer};
}

std::tuple<at::Tensor, at::Tensor> LogSigmoid(const at::Tensor& self) {
  at::Tensor out = NewTensor(self.sizes(), self.scalar_type());
  at::Tensor buffer = NewTensor(self.sizes(), self.scalar_type());
  return LogSigmoidOut(self, out, buffer);
}

at::Tensor& LogSigmoidBackward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& /*buffer*/,
                               at::Tensor& out) {
  ActivationOf("log_sigmoid_backward").Run(at::TensorIterator::borrowing_binary_op(out, grad, self));
  return out;
}

template <class Meta>
void AddActivation(OpTable& table, const char* name, DTypeSet dtypes = kFloats) {
  AddPointwise<Meta>(table, name, std::string_view(name).ends_with("_backward") ? "grad_input" : "out",
                     ActivationOf(name, dtypes));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  using namespace at::native;
  AddActivation<structured_elu>(table, "elu");
  AddActivation<structured_hardsigmoid>(table, "hardsigmoid");
  AddActivation<structured_hardsigmoid_backward>(table, "hardsigmoid_backward");
  AddActivation<structured_leaky_relu>(table, "leaky_relu");
  AddActivation<structured_mish>(table, "mish");
  AddActivation<structured_sigmoid_backward>(table, "sigmoid_backward", kInexact);
  AddActivation<structured_silu>(table, "silu", kInexact);
  AddActivation<structured_silu_backward>(table, "silu_backward", kInexact);
  AddActivation<structured_softplus>(table, "softplus");
  AddActivation<structured_softplus_backward>(table, "softplus_backward");
  AddActivation<structured_softshrink>(table, "softshrink");
  AddActivation<structured_tanh_backward>(table, "tanh_backward", kInexact);

  AddStructured<structured_elu_backward>(table, "elu_backward", "grad_input", &EluBackward);
  AddStructured<structured_gelu>(table, "gelu", "out", &Gelu);
  AddStructured<structured_gelu_backward>(table, "gelu_backward", "grad_input", &GeluBackward);
  AddStructured<structured_glu>(table, "glu", "out", &Glu);
  AddStructured<structured_hardshrink>(table, "hardshrink", "out", &HardShrink);
  AddStructured<structured_hardshrink_backward>(table, "hardshrink_backward", "grad_input", &ShrinkBackward);
  AddStructured<structured_leaky_relu_backward>(table, "leaky_relu_backward", "grad_input", &LeakyReluBackward);
  AddStructured<structured_logit_backward>(table, "logit_backward", "grad_input", &LogitBackward);
  AddStructured<structured_softshrink_backward>(table, "softshrink_backward", "grad_input", &ShrinkBackward);
  AddStructured<structured_threshold>(table, "threshold", "out", &Threshold);
  AddStructured<structured_threshold_backward>(table, "threshold_backward", "grad_input", &ThresholdBackward);
  table.Add("log_sigmoid_forward", &LogSigmoid);
  table.Add("log_sigmoid_forward.output", &LogSigmoidOut);
  table.Add("log_sigmoid_backward.grad_input", &LogSigmoidBackward);
  table.Add("log_sigmoid_backward", [](const at::Tensor& grad, const at::Tensor& self, const at::Tensor& buffer) {
    at::Tensor out = NewTensor({0}, grad.scalar_type());
    return LogSigmoidBackward(grad, self, buffer, out);
  });

  AddPointwise(glu_backward_stub, ActivationOf("glu_backward"));
  AddPointwise(glu_jvp_stub, ActivationOf("glu_jvp"));
  AddPointwise(hardswish_stub, ActivationOf("hardswish"));
  AddPointwise(hardswish_backward_stub, ActivationOf("hardswish_backward"));
  AddPointwise(hardtanh_backward_stub, ActivationOf("hardtanh_backward"));
  AddPointwise(logit_stub, ActivationOf("logit"));
  AddPointwise(mish_backward_stub, ActivationOf("mish_backward"));
  AddPointwise(prelu_stub, ActivationOf("leaky_relu"));
  AddPointwise(prelu_backward_stub, ActivationOf("prelu_backward"));
  ReuseAten(table, {"relu", "relu_", "_prelu_kernel", "_prelu_kernel_backward", "mish_backward"});
  ReuseAten(table, {"hardtanh", "hardtanh_", "hardtanh.out", "hardtanh_backward", "hardtanh_backward.grad_input"});
  ReuseAten(table, {"hardswish", "hardswish_", "hardswish.out", "hardswish_backward"});
  ReuseAten(table, {"glu_backward", "glu_backward.grad_input", "glu_jvp", "glu_backward_jvp"});
  ReuseAten(table, {"logit", "logit_", "logit.out"});
}

}  // namespace torch_mydev
