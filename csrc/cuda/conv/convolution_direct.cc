// Convolutions with tiny groups, such as depthwise ones.
#include <algorithm>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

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

absl::Status CheckDirectSize(const Problem& problem) {
  MYDEV_REQUIRE(std::max(problem.output.numel(), problem.filter.numel()) <= kMaxGemmSize, kUnimplemented,
                "a grouped convolution with more than ", kMaxGemmSize, " outputs has no kernel");
  return absl::OkStatus();
}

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
      .channels_last = output.stride(Problem::kChannels) == 1};
  problem.DescribeWindow(params.axes);
  return params;
}

}  // namespace

absl::Status ConvolveDirectly(const Problem& problem, const std::optional<Tensor>& bias, Stream stream) {
  MYDEV_RETURN_IF_ERROR(CheckDirectSize(problem));
  const device::DirectParams params = DescribeDirect(problem);
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kConvolutionDirectFile, "convolve_direct", problem.output.dtype()));
  return kernel.Launch(stream, {{CeilDiv(problem.output.numel(), device::kDirectThreads)}, {device::kDirectThreads}},
                       params, bias ? bias->data() : nullptr, bias ? bias->stride(0) : 0);
}

absl::Status RepairBorder(const Problem& problem, const std::optional<Tensor>& bias, Stream stream) {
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

absl::Status FilterGradientDirectly(const Problem& problem, Stream stream) {
  constexpr int64_t kLeastPixelsPerSplit = 512;
  const DType dtype = problem.filter.dtype();
  MYDEV_RETURN_IF_ERROR(CheckDirectSize(problem));
  const device::DirectParams params = DescribeDirect(problem);
  const int block_channels = params.channels_last ? device::kDirectChannelsAbreast : device::kDirectChannelsApart;
  const int64_t blocks = CeilDiv(params.output_channels.divisor, block_channels) * problem.entries();
  const int64_t splits = std::min(CeilDiv(8 * GetEngine().properties(stream.device).multiprocessors, blocks),
                                  CeilDiv(problem.pixels(), kLeastPixelsPerSplit));
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials, Empty({splits, problem.filter.numel()}, SumType(dtype), stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kConvolutionDirectFile, "convolve_direct_filter_gradient", dtype));
  MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, {{blocks, splits}, {device::kDirectThreads}}, params,
                                      static_cast<int32_t>(problem.entries()),
                                      static_cast<int32_t>(CeilDiv(problem.pixels(), splits)), partials.data()));
  return ReduceSplits(partials, dtype, {problem.filter.Permute({0, 1, Problem::kChannels, 2, 3, 4})}, stream);
}

}  // namespace mydev::cuda
