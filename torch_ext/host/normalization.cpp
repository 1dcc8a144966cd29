#include <algorithm>

#include "torch_ext/host/shortcut.h"
#include "torch_ext/ops/operands.h"

namespace torch_mydev::host {
namespace {

std::optional<std::tuple<at::Tensor, at::Tensor, at::Tensor>> LayerNorm(const at::Tensor& input, at::IntArrayRef shape,
                                                                        const std::optional<at::Tensor>& weight,
                                                                        const std::optional<at::Tensor>& bias,
                                                                        double epsilon) {
  const int64_t outer_dims = input.dim() - std::ssize(shape);
  if (!IsContiguousFloat(input) || shape.empty() || outer_dims < 0 || input.sizes().slice(outer_dims) != shape ||
      !IsAbsentOrContiguousFloat(weight, shape) || !IsAbsentOrContiguousFloat(bias, shape)) {
    return std::nullopt;
  }
  at::DimVector moment_sizes(input.sizes());
  std::fill(moment_sizes.begin() + outer_dims, moment_sizes.end(), 1);
  at::Tensor out = NewTensor(input.sizes(), at::kFloat);
  at::Tensor mean = NewTensor(moment_sizes, at::kFloat);
  at::Tensor inverse_deviation = NewTensor(moment_sizes, at::kFloat);

  const mydev::host::Processor processor = GetProcessor();
  const int64_t size = c10::multiply_integers(shape);
  const float* from = Floats(input);
  const float* scales = Floats(weight);
  const float* shifts = Floats(bias);
  float* to = MutableFloats(out);
  float* means = MutableFloats(mean);
  float* inverse_deviations = MutableFloats(inverse_deviation);
  processor.ForEachShare(mean.numel(), size, [&](mydev::host::Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const mydev::host::Moments moments = processor.kernels->layer_norm(from + row * size, size, scales, shifts,
                                                                         static_cast<float>(epsilon), to + row * size);
      means[row] = moments.mean;
      inverse_deviations[row] = moments.inverse_deviation;
    }
  });
  return std::tuple(std::move(out), std::move(mean), std::move(inverse_deviation));
}

}  // namespace

MYDEV_HOST_OPS(table) { AddShortcut(table, "native_layer_norm", &LayerNorm); }

}  // namespace torch_mydev::host
