#include "csrc/cuda/spatial/window.h"

#include <algorithm>

#include "csrc/cuda/kernel.h"

namespace mydev::cuda {
namespace {

// Leaves room for padding and kernel sizes in 32-bit coordinates.
constexpr int64_t kLongestAxis = int64_t{1} << 30;

absl::Status MapWindows(const DeviceFunction& function, const Tensor& out, const Tensor& source, const AxisList& axes,
                        Stream stream) {
  const Operand planes = Planes(source, out.sizes(), static_cast<int>(axes.size()));
  return Map(function, source.dtype(), out, WithAxes({planes}, axes, source, out.rank()), stream);
}

}  // namespace

absl::StatusOr<AxisList> AxesBetween(DimSpan input_sizes, DimSpan output_sizes, int rank) {
  AxisList axes(rank);
  for (int i = 0; i < rank; ++i) {
    const int64_t input = input_sizes.last(rank)[i];
    const int64_t output = output_sizes.last(rank)[i];
    MYDEV_REQUIRE(std::max(input, output) <= kLongestAxis, kUnimplemented, "kernels take spatial sizes up to ",
                  kLongestAxis, ", but one is ", std::max(input, output), ".");
    axes[i].input_size = static_cast<int32_t>(input);
    axes[i].output_size = static_cast<int32_t>(output);
  }
  return axes;
}

std::string WindowName(const WindowType& window, Pass pass, DType dtype) {
  const bool is_double = dtype == DType::kFloat64 || dtype == DType::kComplex128;
  const DType real = IsComplex(dtype) || IsFloating(dtype) ? (is_double ? DType::kFloat64 : DType::kFloat32) : dtype;
  const std::string name = Instantiate(window.name, real);
  return pass == Pass::kForward ? name : Instantiate("Transposed", name);
}

Operand Planes(const Tensor& source, DimSpan sizes, int rank) {
  Dims strides(source.strides().begin(), source.strides().end() - rank);
  strides.resize(sizes.size(), 0);
  return Operand::Address(source.AsStrided(sizes, strides));
}

std::vector<Operand> WithAxes(std::vector<Operand> operands, const AxisList& axes, const Tensor& source,
                              int loop_rank) {
  const int rank = static_cast<int>(axes.size());
  device::Axes packed;
  for (int i = 0; i < rank; ++i) {
    packed.axes[i] = axes[i];
    packed.axes[i].step = source.strides().last(rank)[i];
  }
  operands.push_back(Operand::Struct("Axes", packed));
  for (int dim = loop_rank - rank; dim < loop_rank; ++dim) {
    Dims coordinate(loop_rank, 0);
    coordinate[dim] = 1;
    operands.push_back(Operand::Offset(coordinate));
  }
  return operands;
}

absl::Status Resample(const Tensor& out, const Tensor& source, const WindowType& window, Pass pass,
                      const AxisList& axes, Stream stream) {
  return MapWindows({window.file, Instantiate("resample", WindowName(window, pass, source.dtype()))}, out, source, axes,
                    stream);
}

absl::Status Pick(const Tensor& out, const Tensor& source, const WindowType& window, const AxisList& axes,
                  Stream stream) {
  return MapWindows({window.file, Instantiate("pick", WindowName(window, Pass::kForward, DType::kFloat32))},
                    out.AsBits(), source.AsBits(), axes, stream);
}

}  // namespace mydev::cuda
