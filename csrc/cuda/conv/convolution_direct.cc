// Convolutions with tiny groups, such as depthwise ones.
#include <algorithm>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

using Problem = ConvolutionProblem;
constexpr char kConvolutionDirectFile[] = "convolution_direct.cuh";

device::DirectTensor DescribeDirect(const Tensor& tensor) {
  const DimSpan strides = tensor.strides();
  return {tensor.data(),
          strides[Problem::kOuter],
          strides[Problem::kGroups],
          strides[Problem::kChannels],
          {strides[4], strides[3], strides[2]}};
}

bool IsChannelsLast(const Problem& problem) { return problem.output.stride(Problem::kChannels) == 1; }

device::DirectParams DescribeDirect(const Problem& problem) {
  const Tensor& output = problem.output;
  const int64_t outputs_per_group = output.size(Problem::kChannels);
  device::DirectParams params = {
      .input = DescribeDirect(problem.input),
      .filter = DescribeDirect(problem.filter),
      .output = DescribeDirect(output),
      .inputs_per_group = MakeDivider<int32_t>(problem.filter.size(Problem::kChannels)),
      .outputs_per_group = MakeDivider<int32_t>(outputs_per_group),
      .output_channels = MakeDivider<int32_t>(output.size(Problem::kGroups) * outputs_per_group),
      .pixels = MakeDivider<int32_t>(problem.pixels()),
      .pixels_per_sample = MakeDivider<int32_t>(problem.pixels() / output.size(Problem::kOuter)),
      .channels_last = IsChannelsLast(problem)};
  problem.DescribeWindow(params.axes);
  return params;
}

}  // namespace

std::optional<GemmTiling> PlanDirect(const Problem& problem, const DeviceProperties& /*card*/) {
  const int64_t outputs = problem.output.numel();
  if (!problem.has_tiny_groups() || std::max(outputs, problem.filter.numel()) > kMaxGemmSize) return std::nullopt;
  return GemmTiling{.blocks = CeilDiv(outputs, device::kDirectThreads), .threads = device::kDirectThreads};
}

absl::Status RunDirect(const Problem& problem, const GemmTiling& tiling, Stream stream) {
  const std::optional<Tensor>& bias = problem.bias;
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kConvolutionDirectFile, "convolve_direct", problem.output.dtype()));
  return kernel.Launch(stream, {{tiling.blocks}, {tiling.threads}}, DescribeDirect(problem),
                       bias ? bias->data() : nullptr, bias ? bias->stride(0) : 0);
}

absl::Status RepairBorder(const Problem& problem, Stream stream) {
  const std::optional<Tensor>& bias = problem.bias;
  const device::DirectParams params = DescribeDirect(problem);
  const bool has_border = std::ranges::any_of(params.axes, [](const device::WindowAxis& axis) {
    const int64_t reach = int64_t{axis.taps.divisor - 1} * axis.dilation;
    const int64_t last = int64_t{axis.positions.divisor - 1} * axis.stride + std::max<int64_t>(reach, 0);
    return std::min<int64_t>(reach, 0) < axis.padding || last - axis.padding >= axis.input_size;
  });
  if (!has_border || IsInteger(problem.output.dtype())) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kConvolutionDirectFile, "convolve_border", problem.output.dtype()));
  return kernel.Launch(stream, {{params.output_channels.divisor}, {device::kDirectThreads}}, params,
                       static_cast<int32_t>(problem.entries()), bias ? bias->data() : nullptr,
                       bias ? bias->stride(0) : 0);
}

std::optional<GemmTiling> PlanDirectFilterGradient(const Problem& problem, const DeviceProperties& card) {
  constexpr int64_t kLeastPixelsPerSplit = 512;
  std::optional<GemmTiling> tiling = PlanDirect(problem, card);
  if (!tiling) return std::nullopt;
  const int block_channels = IsChannelsLast(problem) ? device::kDirectChannelsAbreast : device::kDirectChannelsApart;
  tiling->blocks = CeilDiv(problem.output.numel() / problem.pixels(), block_channels) * problem.entries();
  tiling->splits =
      std::min(CeilDiv(8 * card.multiprocessors, tiling->blocks), CeilDiv(problem.pixels(), kLeastPixelsPerSplit));
  tiling->depth_per_split = CeilDiv(problem.pixels(), tiling->splits);
  return tiling;
}

absl::Status RunDirectFilterGradient(const Problem& problem, const GemmTiling& tiling, Stream stream) {
  const DType dtype = problem.filter.dtype();
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials, Empty({tiling.splits, problem.filter.numel()}, SumType(dtype), stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kConvolutionDirectFile, "convolve_direct_filter_gradient", dtype));
  MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, {{tiling.blocks, tiling.splits}, {tiling.threads}},
                                      DescribeDirect(problem), static_cast<int32_t>(problem.entries()),
                                      static_cast<int32_t>(tiling.depth_per_split), partials.data()));
  return ReduceSplits(partials, dtype, {problem.filter.Permute({0, 1, Problem::kChannels, 2, 3, 4})}, stream);
}

}  // namespace mydev::cuda
