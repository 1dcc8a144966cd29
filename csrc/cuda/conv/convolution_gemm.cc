// Convolutions as implicit GEMMs. The kernel gathers vectors of channels, so other layouts are transposed first.
#include <algorithm>
#include <utility>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

using Problem = ConvolutionProblem;
constexpr int kChannels = Problem::kChannels;

// The stride of `count` dimensions from `first` taken as one, if they can be.
std::optional<int64_t> MergedStride(const Tensor& tensor, int first, int count) {
  const MergedLayout merged =
      *MergeDims(tensor.sizes().subspan(first, count), {tensor.strides().subspan(first, count)}, DimOrder::kKeep);
  if (merged.sizes.size() > 1) return std::nullopt;
  return merged.sizes[0] > 1 ? merged.strides[0][0] : 1;
}

absl::StatusOr<Tensor> Repack(const Tensor& tensor, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Tensor packed, EmptyWithPaddedChannels(tensor, stream));
  MYDEV_RETURN_IF_ERROR(PackChannels(packed, tensor, stream));
  return packed;
}

absl::StatusOr<Tensor> WithChannelVectors(const Tensor& input, Stream stream) {
  return HasChannelVectors(input) ? input : Repack(input, stream);
}

// The same, and such that the four dimensions from `first` can be taken as one.
absl::StatusOr<Tensor> AsMatrixOfVectors(const Tensor& tensor, int first, Stream stream) {
  return HasChannelVectors(tensor) && MergedStride(tensor, first, 4) ? tensor : Repack(tensor, stream);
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

// [samples, channels, pixels], for a single group whose pixels can be taken as one dimension.
std::optional<Tensor> AsPlanes(const Tensor& tensor) {
  const std::optional<int64_t> stride = MergedStride(tensor, Problem::kSpatial, 3);
  if (stride != 1 || tensor.size(Problem::kGroups) != 1 || tensor.stride(kChannels) == 1) return std::nullopt;
  return tensor.AsStrided(
      {tensor.size(Problem::kOuter), tensor.size(kChannels), Product(tensor.sizes().subspan(Problem::kSpatial, 3))},
      {tensor.stride(Problem::kOuter), tensor.stride(kChannels), 1});
}

bool IsPointwise(const Problem& problem) {
  return problem.entries() == problem.filter.size(kChannels) && problem.entries() == problem.input.size(kChannels) &&
         problem.input.sizes().first(kChannels) == problem.output.sizes().first(kChannels) &&
         std::ranges::all_of(problem.steps, [](Problem::Step step) { return step.stride == 1 && step.padding == 0; });
}

// Of the implicit GEMM, whose rows are the output's channels.
std::optional<GemmTiling> TileImplicitGemm(const Problem& problem, bool filter_gradient, const DeviceProperties& card) {
  if (problem.has_tiny_groups() || !FitsImageOperand(problem.input)) return std::nullopt;
  const Tensor& filter = problem.filter;
  const int64_t channels = filter.size(kChannels);
  const int64_t entries = problem.entries() / channels * RoundUp(channels, VectorWidth(filter.dtype()));
  GemmShape shape = {
      filter.dtype(), problem.allow_tf32, filter.size(Problem::kGroups), filter.size(Problem::kOuter), problem.pixels(),
      entries};
  if (filter_gradient) std::swap(shape.columns, shape.depth);
  return TileGemm(shape, card);
}

}  // namespace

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

// Channels-first planes are matrices as they are. Gemm() has a table of its own; a tiling shows that it has a plan.
std::optional<GemmTiling> PlanPointwise(const Problem& problem, const DeviceProperties& card) {
  if (!IsPointwise(problem)) return std::nullopt;
  const auto in = AsPlanes(problem.input), out = AsPlanes(problem.output);
  if (!in || !out) return std::nullopt;
  return TileGemm({in->dtype(), problem.allow_tf32, in->size(0), out->size(1), in->size(2), in->size(1)}, card);
}

absl::Status RunPointwise(const Problem& problem, const GemmTiling& /*tiling*/, Stream stream) {
  const Tensor in = *AsPlanes(problem.input), out = *AsPlanes(problem.output);
  const Tensor filter =
      problem.filter.AsStrided({in.size(0), out.size(1), in.size(1)},
                               {0, problem.filter.stride(Problem::kOuter), problem.filter.stride(kChannels)});
  const auto addend = problem.bias ? std::optional(problem.bias->Unsqueeze(1)) : std::nullopt;
  return Gemm(out, filter, in, {.addend = addend, .allow_tf32 = problem.allow_tf32}, stream);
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
  MYDEV_ASSIGN_OR_RETURN(problem.filter, AsMatrixOfVectors(problem.filter, Problem::kSpatial, stream));
  const device::ImageOperand image = DescribeImage(problem, problem.pixels());
  const device::MatrixOperand filter =
      DescribeMatrix(problem.filter.AsStrided({groups, channels, problem.entries()},
                                              {problem.filter.stride(0), problem.filter.stride(1), 1}),
                     /*along_depth=*/true);
  GemmOperands gemm = {output.dtype(),
                       problem.entries(),
                       {"ImageSource", "kAlongDepth", {&image, sizeof(image)}},
                       {"MatrixSource", "kAlongDepth", {&filter, sizeof(filter)}},
                       "convolution.cuh"};
  GemmOutput result = {output, 4};
  if (bias)
    result.addend =
        bias->AsStrided({groups, problem.pixels(), channels}, {channels * bias->stride(0), 0, bias->stride(0)});
  if (output.stride(kChannels) != 1) {
    // Channels first: the pixels must be the columns.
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
