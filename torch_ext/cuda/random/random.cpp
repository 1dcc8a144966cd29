// Random fills and dropout. Numbers depend on the seed, the offset and the position in memory, never on the card.
#include <ATen/Dispatch_v2.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_like.h>

#include <cmath>
#include <limits>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/aten/stubs.h"
#include "torch_ext/common/composed.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::DType;
using mydev::cuda::Operand;
using Generator = std::optional<at::Generator>;

constexpr std::string_view kRandomFile = "random.cuh";
constexpr int kBlockBytes = 16;
constexpr int kBlockDraws = 4;

// A pointer to the first of each `width` elements of a dense tensor.
Operand GroupsOf(const at::Tensor& tensor, int64_t width) {
  return Operand::Address(Out(tensor).AsStrided({mydev::CeilDiv(tensor.numel(), width)}, {width}));
}

Operand ReserveBlock(const Generator& generator) {
  return Operand::Struct("PhiloxState", ReservePhilox(generator, kBlockDraws));
}

// `dtype` is that of the distribution's two parameters and of its arithmetic.
void Fill(std::string_view distribution, const at::Tensor& out, DType dtype, mydev::Scalar a, mydev::Scalar b,
          const Generator& generator) {
  RequireDType(out.scalar_type(), kReals | kWideUnsigned | kFloat8s);
  at::assert_no_internal_overlap(out);
  const at::Tensor dense = out.is_non_overlapping_and_dense() ? out : NewTensor(out.sizes(), out.scalar_type());
  const int width = kBlockBytes / mydev::ElementSize(dtype);
  const std::string function = mydev::Cat("fill_random<", distribution, ">");
  Check(mydev::cuda::ForEach({kRandomFile, function}, dtype, {mydev::CeilDiv(out.numel(), width)},
                             {Operand::Offset({1}), GroupsOf(dense, width), Operand::Exact(out.numel(), DType::kInt64),
                              ReserveBlock(generator), a, b},
                             OpStream()));
  if (!dense.is_same(out)) out.copy_(dense);
}

void FillReal(std::string_view distribution, const at::TensorBase& out, double a, double b,
              const Generator& generator) {
  Fill(distribution, at::Tensor(out), out.scalar_type() == at::kDouble ? DType::kFloat64 : DType::kFloat32, a, b,
       generator);
}

void FillFloating(std::string_view distribution, const at::TensorBase& out, double a, double b,
                  const Generator& generator) {
  RequireDType(out.scalar_type(), kFloats);
  FillReal(distribution, out, a, b, generator);
}

void FillUniform(at::TensorIteratorBase& iterator, double from, double to, Generator generator) {
  const auto rounded = [&](double bound) { return std::get<double>(bridge::RoundTo(bound, iterator.dtype())); };
  FillFloating("Uniform", iterator.output(), rounded(from), rounded(to), generator);
}

// A range of 0 stands for 2^64.
void FillIntegers(at::TensorIteratorBase& iterator, uint64_t range, int64_t first, Generator generator) {
  Fill("Integers", iterator.output(), DType::kInt64, first, static_cast<int64_t>(range), generator);
}

// From zero to the last integer before the dtype skips one.
void FillNonNegative(at::TensorIteratorBase& iterator, Generator generator) {
  const int digits = AT_DISPATCH_V2(
      iterator.dtype(), "random_", [] { return std::numeric_limits<scalar_t>::digits; }, AT_EXPAND(AT_ALL_TYPES),
      at::kHalf, at::kBFloat16, at::kBool);
  const uint64_t range = (uint64_t{1} << digits) + (at::isFloatingType(iterator.dtype()) ? 1 : 0);
  FillIntegers(iterator, range, 0, std::move(generator));
}

// The order that sorts random keys. With 64 bits, ties are too rare to bias it.
at::Tensor& Permutation(int64_t count, Generator generator, at::Tensor& out) {
  TORCH_CHECK(count >= 0, "n must be non-negative, got", count);
  RequireDType(out.scalar_type(), kNonBoolReals);
  at::native::check_supported_max_int_with_precision(count, out);
  const at::Tensor keys = NewTensor({count}, at::kLong);
  Fill("Integers", keys, DType::kInt64, int64_t{0}, int64_t{0}, generator);
  return out.resize_({count}).copy_(keys.argsort());
}

std::tuple<at::Tensor, at::Tensor> Dropout(const at::Tensor& input, double probability, std::optional<bool> train) {
  if (!train.value_or(true) || !kFloats.contains(input.scalar_type()))
    return ComposedDropout(input, probability, train);
  const double scale = DropoutScale(probability);
  const at::Tensor dense = input.is_non_overlapping_and_dense() ? input.resolve_neg() : input.clone();
  at::Tensor out = NewTensor(dense.sizes(), dense.strides(), dense.scalar_type());
  at::Tensor mask = NewTensor(dense.sizes(), dense.strides(), at::kBool);
  Check(mydev::cuda::ForEach({kRandomFile, "dropout"}, DTypeOf(input.scalar_type()),
                             {mydev::CeilDiv(out.numel(), kBlockDraws)},
                             {Operand::Offset({1}), GroupsOf(out, kBlockDraws), GroupsOf(dense, kBlockDraws),
                              GroupsOf(mask, kBlockDraws), Operand::Exact(out.numel(), DType::kInt64), ReserveBlock({}),
                              Operand::Exact(1 - probability, DType::kFloat32), scale},
                             OpStream()));
  return {out, mask};
}

at::Tensor DropoutBackward(const at::Tensor& grad, const at::Tensor& mask, double scale) {
  if (mask.scalar_type() != at::kBool || !kFloats.contains(grad.scalar_type()) || grad.sizes() != mask.sizes()) {
    return grad.mul(mask).mul(scale);
  }
  at::Tensor out = at::empty_like(grad);
  Check(mydev::cuda::Map({kRandomFile, "dropout_backward"}, DTypeOf(grad.scalar_type()), Out(out),
                         {In(grad), Operand::Exact(In(mask)), scale}, OpStream()));
  return out;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::native;
  using Iterator = at::TensorIteratorBase;
  uniform_stub.set_privateuse1_dispatch_ptr(&FillUniform);
  normal_stub.set_privateuse1_dispatch_ptr([](const at::TensorBase& out, double mean, double std, Generator generator) {
    FillFloating("Normal", out, mean, std, generator);
  });
  log_normal_stub.set_privateuse1_dispatch_ptr([](Iterator& iterator, double mean, double std, Generator generator) {
    FillFloating("LogNormal", iterator.output(), mean, std, generator);
  });
  cauchy_stub.set_privateuse1_dispatch_ptr([](Iterator& iterator, double median, double sigma, Generator generator) {
    FillFloating("Cauchy", iterator.output(), median, sigma, generator);
  });
  exponential_stub.set_privateuse1_dispatch_ptr([](Iterator& iterator, double rate, Generator generator) {
    FillFloating("Exponential", iterator.output(), rate, 0, generator);
  });
  geometric_stub.set_privateuse1_dispatch_ptr([](Iterator& iterator, double probability, Generator generator) {
    FillReal("Geometric", iterator.output(), std::log1p(-probability), 0, generator);
  });
  bernoulli_scalar_stub.set_privateuse1_dispatch_ptr(
      [](const at::TensorBase& out, double probability, Generator generator) {
        FillReal("Bernoulli", out, probability, 0, generator);
      });
  random_from_to_stub.set_privateuse1_dispatch_ptr(&FillIntegers);
  random_stub.set_privateuse1_dispatch_ptr(&FillNonNegative);
  random_full_64_bits_range_stub.set_privateuse1_dispatch_ptr(
      [](Iterator& iterator, Generator generator) { FillIntegers(iterator, 0, 0, std::move(generator)); });
  ReuseAten(table, {"uniform_", "log_normal_", "cauchy_", "exponential_", "geometric_", "bernoulli_.float", "random_",
                    "random_.from", "random_.to"});
  ReuseAten(table, {"normal_", "normal.Tensor_float", "normal.Tensor_float_out", "normal.float_Tensor",
                    "normal.float_Tensor_out", "normal.Tensor_Tensor", "normal.Tensor_Tensor_out"});
  table.Add("randperm.generator_out", &Permutation);
  table.Add("native_dropout", &Dropout);
  table.Add("native_dropout_backward", &DropoutBackward);
}

}  // namespace torch_mydev
