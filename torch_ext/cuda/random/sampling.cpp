// Samples from distributions whose parameters are tensors.
#include <ATen/Dispatch.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/leaky_relu.h>

#include <limits>
#include <vector>

#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::DType;
using mydev::cuda::Operand;
using Generator = std::optional<at::Generator>;

// A rejection sampler takes a few blocks on average. That one needs more than this many is beyond all likelihood.
constexpr uint64_t kReservedDraws = 1024;

// out = function(operands..., the element's index, the Philox state).
void Sample(std::string_view function, DType dtype, const at::Tensor& result, std::vector<Operand> operands,
            const Generator& generator) {
  const mydev::Tensor out = Out(result);
  operands.push_back(Operand::Offset(mydev::ContiguousStrides(out.sizes())));
  operands.push_back(Operand::Struct("PhiloxState", ReservePhilox(generator, kReservedDraws)));
  Check(mydev::cuda::Map({"sampling.cuh", function, kNoVectors}, dtype, out, operands, OpStream()));
}

at::Tensor SampleInDouble(std::string_view function, at::IntArrayRef sizes, at::ScalarType type,
                          std::vector<Operand> operands, const Generator& generator) {
  RequireDType(type, kFloats);
  at::Tensor out = NewTensor(sizes, type);
  Sample(function, DType::kFloat64, out, std::move(operands), generator);
  return out;
}

void Bernoulli(const at::TensorBase& self, const at::TensorBase& p, Generator generator) {
  const at::Tensor out(self);
  const at::Tensor probability(p);
  RequireDType(out.scalar_type(), kReals);
  RequireDType(probability.scalar_type(), kFloats);
  at::expand_inplace(out, probability);
  Sample("sample_bernoulli", DTypeOf(probability.scalar_type()), out,
         {In(probability), ErrorOperand("expected each element of 'p' to be in [0, 1]")}, generator);
}

at::Tensor& RandomLeakyReluOut(const at::Tensor& self, at::Tensor& noise, const at::Scalar& lower,
                               const at::Scalar& upper, bool training, Generator generator, at::Tensor& out) {
  TORCH_CHECK(self.sizes() == noise.sizes(),
              "noise tensor shape must match self tensor shape. Got self.shape = ", self.sizes(),
              " noise.shape = ", noise.sizes());
  if (!training) return at::leaky_relu_out(out, self, (lower.toDouble() + upper.toDouble()) / 2);
  RequireDType(self.scalar_type(), kFloats);
  PrepareOut(noise, self.sizes(), self.scalar_type());
  PrepareOut(out, self.sizes(), self.scalar_type());
  Sample("sample_rrelu", DTypeOf(self.scalar_type()), out,
         {In(self), Operand::Result(Out(noise)), lower.toDouble(), upper.toDouble()}, generator);
  return out;
}

at::Tensor RandomLeakyRelu(const at::Tensor& self, at::Tensor& noise, const at::Scalar& lower, const at::Scalar& upper,
                           bool training, Generator generator) {
  at::Tensor out = NewTensor(self.sizes(), self.scalar_type());
  return RandomLeakyReluOut(self, noise, lower, upper, training, std::move(generator), out);
}

at::Tensor& RandomLeakyReluInPlace(at::Tensor& self, at::Tensor& noise, const at::Scalar& lower,
                                   const at::Scalar& upper, bool training, Generator generator) {
  return RandomLeakyReluOut(self, noise, lower, upper, training, std::move(generator), self);
}

// The least normal number, and the greatest below one: samples keep within these so that their logarithms are finite.
std::pair<double, double> OpenUnitInterval(at::ScalarType type) {
  RequireDType(type, kFloats);
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, "sample", [] {
    using Limits = std::numeric_limits<scalar_t>;
    return std::pair<double, double>(Limits::min(), 1 - static_cast<double>(Limits::epsilon()) / 2);
  });
}

at::Tensor GammaAs(at::ScalarType type, const at::Tensor& shape, const Generator& generator) {
  return SampleInDouble("sample_gamma", shape.sizes(), type, {In(shape), OpenUnitInterval(type).first}, generator);
}

at::Tensor Gamma(const at::Tensor& shape, Generator generator) {
  return GammaAs(shape.scalar_type(), shape, generator);
}

at::Tensor Dirichlet(const at::Tensor& concentration, Generator generator) {
  const auto [least, greatest] = OpenUnitInterval(concentration.scalar_type());
  const at::Tensor gamma = GammaAs(at::kDouble, concentration, generator);
  return gamma.div_(gamma.sum(-1, /*keepdim=*/true)).clamp_(least, greatest).to(concentration.scalar_type());
}

at::Tensor Poisson(const at::Tensor& rate, Generator generator) {
  return SampleInDouble("sample_poisson", rate.sizes(), rate.scalar_type(),
                        {In(rate), ErrorOperand("invalid Poisson rate, expected rate to be non-negative")}, generator);
}

at::Tensor Binomial(const at::Tensor& count, const at::Tensor& probability, Generator generator) {
  TORCH_CHECK_VALUE(count.is_floating_point(),
                    "binomial only supports floating-point dtypes for count, got: ", count.scalar_type());
  TORCH_CHECK_VALUE(probability.is_floating_point(),
                    "binomial only supports floating-point dtypes for prob, got: ", probability.scalar_type());
  return SampleInDouble("sample_binomial", at::infer_size(count.sizes(), probability.sizes()), count.scalar_type(),
                        {In(count), In(probability)}, generator);
}

template <class... Tensors>
auto SampleGradient(std::string_view function) {
  return [function](const Tensors&... tensors) {
    at::TensorIteratorConfig config;
    config.add_owned_output(at::Tensor());
    (config.add_const_input(tensors), ...);
    const at::TensorIterator iterator = config.build();
    Pointwise{{"special_gamma.cuh", function, kNoVectors}, kFloats}.Run(iterator);
    return iterator.output();
  };
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  at::native::bernoulli_tensor_stub.set_privateuse1_dispatch_ptr(&Bernoulli);
  ReuseAten(table, {"bernoulli.out", "bernoulli_.Tensor"});
  table.Add("rrelu_with_noise", &RandomLeakyRelu);
  table.Add("rrelu_with_noise_", &RandomLeakyReluInPlace);
  table.Add("rrelu_with_noise.out", &RandomLeakyReluOut);
  table.Add("poisson", &Poisson);
  table.Add("binomial", &Binomial);
  table.Add("_standard_gamma", &Gamma);
  table.Add("_sample_dirichlet", &Dirichlet);
  table.Add("_standard_gamma_grad", SampleGradient<at::Tensor, at::Tensor>("standard_gamma_grad"));
  table.Add("_dirichlet_grad", SampleGradient<at::Tensor, at::Tensor, at::Tensor>("dirichlet_grad"));
}

}  // namespace torch_mydev
