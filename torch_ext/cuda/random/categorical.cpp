// multinomial, and what a language model does to its logits before that.
#include "csrc/cuda/random/categorical.h"

#include <ATen/MemoryOverlap.h>

#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/device/generator.h"

namespace torch_mydev {
namespace {

// A generator advances by these, so they are part of its stream.
constexpr uint64_t kDrawsWithoutReplacement = 4;
constexpr uint64_t kDrawsWithReplacement = 1024;

void SampleWithReplacement(const at::Tensor& self, const std::optional<at::Generator>& generator,
                           const at::Tensor& result) {
  using mydev::cuda::Operand;
  const at::Tensor weights = self.contiguous();
  const at::Tensor totals = weights.cumsum(-1, at::kDouble);
  const Operand bad_weight = ErrorOperand(mydev::cuda::kBadWeight);
  Check(mydev::cuda::ForEach({"sampling.cuh", "check_weight"}, DTypeOf(self.scalar_type()),
                             bridge::ToDimSpan(self.sizes()), {In(weights), bad_weight}, OpStream()));
  const mydev::Tensor out = Out(result);
  Check(mydev::cuda::Map(
      {"sampling.cuh", "sample_category", kNoVectors}, mydev::DType::kInt64, out,
      {Operand::Address(In(weights.narrow(-1, 0, 1))), Operand::Address(In(totals.narrow(-1, 0, 1))), self.size(-1),
       bad_weight, ErrorOperand(mydev::cuda::kZeroWeights), Operand::Offset(mydev::ContiguousStrides(out.sizes())),
       Operand::Struct("PhiloxState", ReservePhilox(generator, kDrawsWithReplacement))},
      OpStream()));
}

at::Tensor& MultinomialOut(const at::Tensor& self, int64_t samples, bool replacement,
                           std::optional<at::Generator> generator, at::Tensor& out) {
  TORCH_CHECK(self.dim() == 1 || self.dim() == 2, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(self.is_floating_point(),
              "multinomial only supports floating-point dtypes for input, got: ", self.scalar_type());
  TORCH_CHECK(out.scalar_type() == at::kLong, "multinomial expects Long tensor out, got: ", out.scalar_type());
  TORCH_CHECK(samples > 0, "cannot sample n_sample <= 0 samples");
  TORCH_CHECK(replacement || samples <= self.size(-1),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  TORCH_CHECK(self.size(-1) <= 1 << 24, "number of categories cannot exceed 2^24");
  RequireDType(self.scalar_type(), kFloats);
  at::DimVector sizes(self.sizes());
  sizes.back() = samples;
  out.resize_(sizes);
  if (out.numel() == 0) return out;
  TORCH_CHECK(self.size(-1) > 0, mydev::cuda::kZeroWeights);
  at::assert_no_internal_overlap(out);
  if (replacement && samples > 1) {
    SampleWithReplacement(self, generator, out);
    return out;
  }
  const auto as_rows = [](const mydev::Tensor& tensor) { return tensor.rank() == 1 ? tensor.Unsqueeze(0) : tensor; };
  Check(mydev::cuda::SampleWithoutReplacement(as_rows(In(self)), ReservePhilox(generator, kDrawsWithoutReplacement),
                                              as_rows(Out(out)), OpStream()));
  return out;
}

at::Tensor Multinomial(const at::Tensor& self, int64_t samples, bool replacement,
                       std::optional<at::Generator> generator) {
  at::Tensor out = NewTensor({0}, at::kLong);
  return MultinomialOut(self, samples, replacement, std::move(generator), out);
}

at::Tensor TruncateLogits(const at::Tensor& logits, double temperature, std::optional<int64_t> top_k, double top_p) {
  TORCH_CHECK(logits.dim() == 2 && logits.scalar_type() == at::kFloat,
              "_truncate_logits(): expected a float32 matrix, but got ", logits.scalar_type(), logits.sizes());
  TORCH_CHECK(temperature > 0 && top_k.value_or(1) > 0 && top_p >= 0 && top_p <= 1,
              "_truncate_logits(): 'temperature' and 'top_k' must be positive, and 'top_p' in [0, 1]");
  at::Tensor out = NewTensor(logits.sizes(), at::kFloat);
  Check(mydev::cuda::TruncateLogits(In(logits), temperature, top_k.value_or(logits.size(1)), top_p, Out(out),
                                    OpStream()));
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  library.def("_truncate_logits(Tensor logits, float temperature=1.0, int? top_k=None, float top_p=1.0) -> Tensor");
}

MYDEV_CUDA_OPS(table) {
  table.Add("multinomial", &Multinomial);
  table.Add("multinomial.out", &MultinomialOut);
  table.Add("mydev::_truncate_logits", &TruncateLogits);
}

}  // namespace torch_mydev
