#include "csrc/cuda/spatial/fold.h"

namespace mydev::cuda {

absl::Status Unfold(const Tensor& windows, const Tensor& image, const AxisList& axes, Stream stream) {
  const int rank = static_cast<int>(axes.size());
  const Tensor bits = image.AsBits();
  std::vector<Operand> operands = WithAxes({Planes(bits, windows.sizes(), rank)}, axes, bits, windows.rank());
  // Each coordinate becomes a place in the padded image.
  for (int i = 0; i < rank; ++i) {
    Dims& place = operands[operands.size() - rank + i].strides;
    place[windows.rank() - 2 * rank + i] = axes[i].dilation;
    place[windows.rank() - rank + i] = axes[i].stride;
  }
  return Map({"padding.cuh", "pick<ZeroPadded<float>>"}, bits.dtype(), windows.AsBits(), operands, stream);
}

absl::Status Fold(const Tensor& image, const Tensor& windows, AxisList axes, Stream stream) {
  const int rank = static_cast<int>(axes.size());
  for (int i = 0; i < rank; ++i) {
    axes[i].second_step = windows.strides().last(2 * rank)[i];
    axes[i].window_step = windows.strides().last(rank)[i];
  }
  Dims strides(windows.strides().begin(), windows.strides().end() - 2 * rank);
  strides.resize(image.rank(), 1);
  return Resample(image, windows.AsStrided(image.sizes(), strides), {"fold.cuh", "Folded"}, Pass::kForward, axes,
                  stream);
}

}  // namespace mydev::cuda
