#include <algorithm>
#include <cmath>

#include "csrc/host/norm/kernels.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::Moments;
using Optional = std::optional<at::Tensor>;
using Results = std::optional<std::tuple<at::Tensor, at::Tensor, at::Tensor>>;

// ATen is faster on shorter rows.
constexpr int64_t kMinRow = 32;

float InverseDeviation(float variance, double epsilon) { return static_cast<float>(1 / std::sqrt(variance + epsilon)); }

Results LayerNorm(const at::Tensor& input, at::IntArrayRef shape, const Optional& weight, const Optional& bias,
                  double epsilon) {
  const int64_t size = c10::multiply_integers(shape);
  const int64_t outer_dims = input.dim() - std::ssize(shape);
  if (!IsContiguousFloat(input) || size < kMinRow || outer_dims < 0 || input.sizes().slice(outer_dims) != shape ||
      !IsAbsentOrContiguousFloat(weight, shape) || !IsAbsentOrContiguousFloat(bias, shape)) {
    return std::nullopt;
  }
  at::DimVector moment_sizes(input.sizes());
  std::fill(moment_sizes.begin() + outer_dims, moment_sizes.end(), 1);
  at::Tensor out = NewTensor(input.sizes(), at::kFloat);
  at::Tensor mean = NewTensor(moment_sizes, at::kFloat);
  at::Tensor inverse_deviation = NewTensor(moment_sizes, at::kFloat);

  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::NormKernels& kernels = *processor.isa->float32().norm;
  const float* from = Floats(input);
  const float* scales = Floats(weight);
  const float* shifts = Floats(bias);
  float* to = MutableFloats(out);
  float* means = MutableFloats(mean);
  float* inverse_deviations = MutableFloats(inverse_deviation);
  processor.ForEachShare(mean.numel(), size, [&](mydev::host::Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Moments moments = kernels.moments(from + row * size, size);
      means[row] = moments.mean;
      inverse_deviations[row] = InverseDeviation(moments.variance, epsilon);
      kernels.normalize(from + row * size, size,
                        {.mean = moments.mean, .scale = inverse_deviations[row], .weights = scales, .biases = shifts},
                        to + row * size);
    }
  });
  return std::tuple(std::move(out), std::move(mean), std::move(inverse_deviation));
}

Moments MomentsOfPlanes(const mydev::host::NormKernels& kernels, const float* first, int64_t planes, int64_t stride,
                        int64_t size) {
  double mean = 0;
  double squares = 0;
  for (int64_t n = 0; n < planes; ++n) {
    const Moments plane = kernels.moments(first + n * stride, size);
    const double step = plane.mean - mean;
    mean += step / (n + 1);
    squares += plane.variance + step * (plane.mean - mean);
  }
  return {static_cast<float>(mean), static_cast<float>(squares / planes)};
}

// A channel is normalised straight after it is measured, while it is still in the cache.
Results BatchNorm(const at::Tensor& input, const Optional& weight, const Optional& bias, const Optional& running_mean,
                  const Optional& running_variance, bool training, double momentum, double epsilon) {
  if (!IsContiguousFloat(input) || input.dim() < 3 || input.suggest_memory_format() != at::MemoryFormat::Contiguous)
    return std::nullopt;
  const int64_t batch = input.size(0);
  const int64_t channels = input.size(1);
  const int64_t plane = input.numel() / (batch * channels);
  const bool running = IsPresent(running_mean);
  const auto fits = [&](const Optional* tensor) { return IsAbsentOrContiguousFloat(*tensor, channels); };
  if (plane < kMinRow || !std::ranges::all_of(std::array{&weight, &bias, &running_mean, &running_variance}, fits) ||
      running != IsPresent(running_variance) || (!training && !running)) {
    return std::nullopt;
  }
  at::Tensor out = NewTensor(input.sizes(), at::kFloat);
  at::Tensor mean = NewTensor(training ? channels : 0, at::kFloat);
  at::Tensor inverse_deviation = NewTensor(training ? channels : 0, at::kFloat);

  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::NormKernels& kernels = *processor.isa->float32().norm;
  const float* from = Floats(input);
  const float* scales = Floats(weight);
  const float* shifts = Floats(bias);
  float* to = MutableFloats(out);
  float* means = MutableFloats(mean);
  float* inverse_deviations = MutableFloats(inverse_deviation);
  float* running_means = running ? MutableFloats(*running_mean) : nullptr;
  float* running_variances = running ? MutableFloats(*running_variance) : nullptr;
  const double count = batch * plane;
  processor.ForEachShare(channels, batch * plane, [&](mydev::host::Range share) {
    for (int64_t c = share.begin; c < share.end; ++c) {
      const Moments moments = training ? MomentsOfPlanes(kernels, from + c * plane, batch, channels * plane, plane)
                                       : Moments{running_means[c], running_variances[c]};
      const float scale = InverseDeviation(moments.variance, epsilon);
      const mydev::host::Normalization by = {moments.mean, scales ? scale * scales[c] : scale, shifts ? shifts[c] : 0};
      for (int64_t n = 0; n < batch; ++n) {
        const int64_t start = (n * channels + c) * plane;
        kernels.normalize(from + start, plane, by, to + start);
      }
      if (!training) continue;
      means[c] = moments.mean;
      inverse_deviations[c] = scale;
      if (!running) continue;
      running_means[c] = momentum * moments.mean + (1 - momentum) * running_means[c];
      running_variances[c] = momentum * moments.variance * count / (count - 1) + (1 - momentum) * running_variances[c];
    }
  });
  return std::tuple(std::move(out), std::move(mean), std::move(inverse_deviation));
}

}  // namespace

MYDEV_HOST_OPS(table) {
  // ATen registers its CPU kernel for every device, but that kernel takes only CPU tensors.
  table.Add("_batch_norm_no_update", &FallBack);
  if (!HasOwnKernels()) return;
  table.Add("native_layer_norm", &LayerNorm);
  table.Add("native_batch_norm", &BatchNorm);
}

}  // namespace torch_mydev::host
