// From values to counts, and from counts to values.
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include <cmath>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using cuda::Operand;
using mydev::DType;

constexpr std::string_view kCountingFile = "counting.cuh";

std::pair<at::Scalar, at::Scalar> RangeOf(const at::Tensor& self) {
  const auto [min, max] = self.aminmax();
  return {min.item(), max.item()};
}

at::Tensor Bincount(const at::Tensor& self, const std::optional<at::Tensor>& weights, int64_t min_length) {
  RequireDType(self.scalar_type(), kIntegers);
  TORCH_CHECK(min_length >= 0, "minlength should be >= 0");
  if (self.dim() == 1 && self.numel() == 0) return NewTensor({min_length}, at::kLong).zero_();
  const auto [min, max] = self.dim() == 1 ? RangeOf(self) : std::pair<at::Scalar, at::Scalar>(-1, -1);
  TORCH_CHECK(min.toLong() >= 0, "bincount only supports 1-d non-negative integral inputs.");
  TORCH_CHECK(max.toLong() < std::numeric_limits<int64_t>::max(), "maximum value of input overflowed, it should be < ",
              std::numeric_limits<int64_t>::max(), " but got ", max.toLong());
  const int64_t bins = std::max(max.toLong() + 1, min_length);
  if (IsPresent(weights)) {
    TORCH_CHECK(weights->sizes() == self.sizes(), "weights should be 1-d and have the same length as input");
    const at::ScalarType type = weights->scalar_type() == at::kFloat ? at::kFloat : at::kDouble;
    return NewTensor({bins}, type).zero_().index_add_(0, self.to(at::kLong), weights->to(type));
  }
  at::Tensor counts = NewTensor({bins}, at::kLong).zero_();
  const mydev::Tensor input = In(self);
  Check(cuda::ForEach({kCountingFile, "count_in_bin"}, DType::kInt64, input.sizes(),
                      {input, Operand::Address(Out(counts).Select(0, 0))}, OpStream()));
  return counts;
}

template <class Number>
void CountInRange(const at::Tensor& self, Number low, Number high, const at::Tensor& counts) {
  if (low == high && self.numel() > 0) {
    const auto [min, max] = RangeOf(self);
    low = min.to<Number>();
    high = max.to<Number>();
  }
  if (low == high) {
    low -= 1;
    high += 1;
  }
  TORCH_CHECK(std::isfinite(low) && std::isfinite(high), "torch.histc: range of [", low, ", ", high, "] is not finite");
  TORCH_CHECK(low < high, "torch.histc: max must be larger than min");
  const mydev::Tensor input = In(self);
  Check(cuda::ForEach(
      {kCountingFile, "count_in_range"}, std::is_integral_v<Number> ? DType::kInt64 : ComputeType(input.dtype()),
      input.sizes(),
      {input, low, high, Operand::Exact(counts.numel(), DType::kInt64), Operand::Address(Out(counts).Select(0, 0))},
      OpStream()));
}

at::Tensor Histc(const at::Tensor& self, int64_t bins, const at::Scalar& min, const at::Scalar& max) {
  RequireDType(self.scalar_type(), kIntegers | kFloats);
  TORCH_CHECK(bins > 0, "torch.histogram(): bins must be > 0, but got ", bins, " for dimension 0");
  const at::Tensor counts = NewTensor({bins}, at::kLong).zero_();
  if (self.is_floating_point()) {
    CountInRange(self, min.toDouble(), max.toDouble(), counts);
  } else {
    CountInRange(self, min.toLong(), max.toLong(), counts);
  }
  return counts.to(self.scalar_type());
}

Operand InvalidArgumentSink(std::string_view message) {
  return Operand::Struct("ErrorSink",
                         Check(cuda::GetErrorSink(OpStream(), absl::StatusCode::kInvalidArgument, message)));
}

// Given the size of the output, this does not wait for the device.
at::Tensor RepeatInterleave(const at::Tensor& repeats, std::optional<int64_t> output_size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  RequireDType(repeats.scalar_type(), {at::kInt, at::kLong});
  if (repeats.numel() == 0) return NewTensor({0}, repeats.scalar_type());
  const at::Tensor ends = repeats.cumsum(0);
  const at::Tensor total = ends.select(0, -1);
  Check(cuda::ForEach(
      {kCountingFile, "check_repeat", /*vectorize=*/false}, DType::kInt64, {repeats.numel()},
      {In(repeats), In(total), output_size.value_or(-1),
       InvalidArgumentSink("repeats can not be negative, but one is $0"),
       InvalidArgumentSink(
           "allocated size does not match required size: output_size is $0, but the repeats add up to $1")},
      OpStream()));
  const int64_t size = output_size ? *output_size : total.item<int64_t>();
  return at::searchsorted(ends, at::arange(size, ends.options()), repeats.scalar_type() == at::kInt, /*right=*/true);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("bincount", &Bincount);
  table.Add("histc", "out", &Histc);
  table.Add("repeat_interleave.Tensor", &RepeatInterleave);
}

}  // namespace torch_mydev
