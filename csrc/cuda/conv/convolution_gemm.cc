// Convolutions as implicit GEMMs. The kernel gathers vectors of channels, so other layouts are transposed first.
#include <algorithm>
#include <utility>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

using Problem = ConvolutionProblem;
constexpr int kChannels = Problem::kChannels;

absl::StatusOr<Tensor> Repack(const Tensor& tensor, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Tensor packed, EmptyWithPaddedChannels(tensor, stream));
  MYDEV_RETURN_IF_ERROR(PackChannels(packed, tensor, stream));
  return packed;
}

absl::StatusOr<Tensor> WithChannelVectors(const Tensor& input, Stream stream) {
  return HasChannelVectors(input) ? input : Repack(input, stream);
}

device::ImageOperand DescribeImage(const Problem& problem, int64_t lines) {
  const Tensor& input = problem.input;
  device::ImageOperand image = {.data = input.data(),
                                .group_stride = input.stride(Problem::kGroups),
                                .sample_stride = input.size(Problem::kOuter) > 1 ? input.stride(Problem::kOuter) : 0,
                                .channels = MakeDivider<int32_t>(input.size(kChannels)),
                                .lines = static_cast<int32_t>(lines)};
  problem.DescribeWindow(image.axes);
  for (device::WindowAxis& axis : image.axes) {
    if (axis.input_size == 1) axis.input_stride = 0;  // Addresses in the padding must be aligned too.
  }
  return image;
}

// Whether a FilterOperand can describe it. So it is for the input's gradient, if the weights are channels-last.
bool LiesAcrossOutputs(const Tensor& filter) {
  const Tensor weights = filter.Transpose(Problem::kOuter, kChannels);
  return HasChannelVectors(weights) && FitsImageOperand(weights) &&
         filter.size(kChannels) * filter.element_size() % device::kTileDepthBytes == 0 && filter.element_size() > 1;
}

device::FilterOperand DescribeFilter(const Tensor& filter) {
  const auto stride = [&](int dim) { return static_cast<uint32_t>(filter.size(dim) > 1 ? filter.stride(dim) : 0); };
  const auto divider = [&](int dim) { return MakeDivider<int32_t>(filter.size(dim)); };
  constexpr int kLast = kChannels - 1;
  return {{filter.data(), filter.stride(Problem::kGroups), 1, stride(kChannels),
           static_cast<int32_t>(filter.size(Problem::kOuter))},
          divider(kChannels),
          {divider(kLast), divider(kLast - 1)},
          {stride(kLast), stride(kLast - 1), stride(kLast - 2)}};
}

// The output's contiguous dimension must be the columns.
bool HasPixelsForRows(const Problem& problem) { return problem.output.stride(kChannels) == 1; }

std::optional<GemmTiling> TileImplicitGemm(const Problem& problem, bool filter_gradient, const DeviceProperties& card) {
  if (problem.has_tiny_groups() || !FitsImageOperand(problem.input)) return std::nullopt;
  const Tensor& filter = problem.filter;
  const int64_t channels = filter.size(kChannels);
  const int64_t entries = problem.entries() / channels * RoundUp(channels, VectorWidth(filter.dtype()));
  GemmShape shape = {
      filter.dtype(), problem.allow_tf32, filter.size(Problem::kGroups), filter.size(Problem::kOuter), problem.pixels(),
      entries};
  if (filter_gradient) std::swap(shape.columns, shape.depth);
  if (!filter_gradient && HasPixelsForRows(problem)) std::swap(shape.rows, shape.columns);
  return TileGemm(shape, card);
}

}  // namespace

std::optional<int64_t> MergedStride(const Tensor& tensor, int first, int count) {
  const MergedLayout merged =
      *MergeDims(tensor.sizes().subspan(first, count), {tensor.strides().subspan(first, count)}, DimOrder::kKeep);
  if (merged.sizes.size() > 1) return std::nullopt;
  return merged.sizes[0] > 1 ? merged.strides[0][0] : 1;
}

absl::StatusOr<Tensor> AsMatrixOfVectors(const Tensor& tensor, int first, Stream stream) {
  return HasChannelVectors(tensor) && MergedStride(tensor, first, 4) ? tensor : Repack(tensor, stream);
}

bool HasChannelVectors(const Tensor& tensor) {
  const int width = VectorWidth(tensor.dtype());
  return tensor.size(kChannels) % width == 0 && HasAlignedVectors(tensor, kChannels, width);
}

bool FitsImageOperand(const Tensor& input) {
  const int64_t packed =
      Product(input.sizes().subspan(Problem::kOuter, 4)) * RoundUp(input.size(kChannels), VectorWidth(input.dtype()));
  return (HasChannelVectors(input) ? input.Narrow(Problem::kGroups, 0, 1).Extent() : packed) < int64_t{1} << 32;
}

absl::StatusOr<Tensor> EmptyWithPaddedChannels(const Tensor& like, Stream stream) {
  Dims sizes(like.sizes().begin(), like.sizes().end());
  sizes.back() = RoundUp(sizes.back(), VectorWidth(like.dtype()));
  return Empty(sizes, like.dtype(), stream);
}

absl::Status PackChannels(const Tensor& packed, const Tensor& tensor, Stream stream) {
  if (packed.sizes() != tensor.sizes()) MYDEV_RETURN_IF_ERROR(Fill(packed, int64_t{0}, stream));
  return Copy(packed.Narrow(kChannels, 0, tensor.size(kChannels)), tensor, stream);
}

std::optional<GemmTiling> PlanImplicitGemm(const Problem& problem, const DeviceProperties& card) {
  return TileImplicitGemm(problem, /*filter_gradient=*/false, card);
}

absl::Status RunImplicitGemm(const Problem& given, const GemmTiling& tiling, Stream stream) {
  Problem problem = given;
  const Tensor& output = problem.output;
  const std::optional<Tensor>& bias = problem.bias;
  const int64_t groups = output.size(Problem::kGroups);
  const int64_t channels = output.size(kChannels);
  MYDEV_ASSIGN_OR_RETURN(problem.input, WithChannelVectors(problem.input, stream));
  const bool across = LiesAcrossOutputs(problem.filter);
  if (!across) {
    MYDEV_ASSIGN_OR_RETURN(problem.filter, AsMatrixOfVectors(problem.filter, Problem::kSpatial, stream));
  }
  const device::ImageOperand image = DescribeImage(problem, problem.pixels());
  device::FilterOperand filter = DescribeFilter(problem.filter);
  GemmOperands gemm = {output.dtype(),
                       problem.entries(),
                       {"ImageSource", "kAlongDepth", {&image, sizeof(image)}},
                       {"FilterSource", "kAcrossLines", {&filter, sizeof(filter)}},
                       "convolution.cuh"};
  if (!across) {
    filter.matrix = DescribeMatrix(problem.filter.AsStrided({groups, channels, problem.entries()},
                                                            {problem.filter.stride(0), problem.filter.stride(1), 1}),
                                   /*along_depth=*/true);
    gemm.b = {"MatrixSource", "kAlongDepth", {&filter.matrix, sizeof(filter.matrix)}};
  }
  GemmOutput result = {output, 4};
  if (bias)
    result.addend =
        bias->AsStrided({groups, problem.pixels(), channels}, {channels * bias->stride(0), 0, bias->stride(0)});
  if (!HasPixelsForRows(problem)) {
    std::swap(gemm.a, gemm.b);
    result.tensor = output.Permute({0, kChannels, 1, 2, 3, 4});
    result.row_dims = 1;
    if (bias) result.addend = result.addend->Transpose(1, 2);
  }
  MYDEV_RETURN_IF_ERROR(LaunchGemm(gemm, tiling, result, stream));
  return given.border_is_absent ? RepairBorder(given, stream) : absl::OkStatus();
}

std::optional<GemmTiling> PlanGemmFilterGradient(const Problem& problem, const DeviceProperties& card) {
  return TileImplicitGemm(problem, /*filter_gradient=*/true, card);
}

absl::Status RunGemmFilterGradient(const Problem& given, const GemmTiling& tiling, Stream stream) {
  Problem problem = given;
  const Tensor wanted = problem.filter;
  MYDEV_ASSIGN_OR_RETURN(problem.input, WithChannelVectors(problem.input, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor gradient, AsMatrixOfVectors(problem.output, Problem::kOuter, stream));
  const bool padded = problem.input.size(kChannels) != wanted.size(kChannels);
  if (padded) {
    MYDEV_ASSIGN_OR_RETURN(problem.filter, EmptyWithPaddedChannels(wanted, stream));
  }
  const device::ImageOperand image = DescribeImage(problem, problem.entries());
  const device::MatrixOperand matrix = DescribeMatrix(
      gradient.AsStrided({wanted.size(Problem::kGroups), wanted.size(Problem::kOuter), problem.pixels()},
                         {gradient.stride(Problem::kGroups), 1, *MergedStride(gradient, Problem::kOuter, 4)}),
      /*along_depth=*/false);
  const GemmOperands gemm = {wanted.dtype(),
                             problem.pixels(),
                             {"MatrixSource", "kAcrossLines", {&matrix, sizeof(matrix)}},
                             {"ImageSource", "kAcrossLines", {&image, sizeof(image)}},
                             "convolution.cuh"};
  MYDEV_RETURN_IF_ERROR(LaunchGemm(gemm, tiling, {problem.filter}, stream));
  return padded ? Copy(wanted, problem.filter.Narrow(kChannels, 0, wanted.size(kChannels)), stream) : absl::OkStatus();
}

}  // namespace mydev::cuda
