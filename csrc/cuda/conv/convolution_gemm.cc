// Convolutions as implicit GEMMs. The kernel gathers vectors of channels, so other layouts are transposed first.
#include <algorithm>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/gemm/matmul.h"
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

absl::StatusOr<Tensor> EmptyWithPaddedChannels(const Tensor& like, Stream stream) {
  Dims sizes(like.sizes().begin(), like.sizes().end());
  sizes.back() = RoundUp(sizes.back(), VectorWidth(like.dtype()));
  return Empty(sizes, like.dtype(), stream);
}

// A contiguous copy whose channels are padded with zeros to whole vectors.
absl::StatusOr<Tensor> Repack(const Tensor& tensor, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Tensor packed, EmptyWithPaddedChannels(tensor, stream));
  if (packed.sizes() != tensor.sizes()) MYDEV_RETURN_IF_ERROR(Fill(packed, int64_t{0}, stream));
  MYDEV_RETURN_IF_ERROR(Copy(packed.Narrow(kChannels, 0, tensor.size(kChannels)), tensor, stream));
  return packed;
}

bool HasChannelVectors(const Tensor& tensor) {
  const int width = VectorWidth(tensor.dtype());
  return tensor.size(kChannels) % width == 0 && HasAlignedVectors(tensor, kChannels, width);
}

// The same, and such that the four dimensions from `first` can be taken as one.
absl::StatusOr<Tensor> AsMatrixOfVectors(const Tensor& tensor, int first, Stream stream) {
  return HasChannelVectors(tensor) && MergedStride(tensor, first, 4) ? tensor : Repack(tensor, stream);
}

absl::StatusOr<device::ImageOperand> DescribeImage(const Problem& problem, int64_t lines) {
  const Tensor& input = problem.input;
  MYDEV_REQUIRE(input.Narrow(Problem::kGroups, 0, 1).Extent() < int64_t{1} << 32, kInvalidArgument,
                "the input of a convolution must span fewer than 2^32 elements. Split the batch.");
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
  return problem.entries() == problem.filter.size(kChannels) &&
         problem.input.sizes().first(kChannels) == problem.output.sizes().first(kChannels) &&
         std::ranges::all_of(problem.steps, [](Problem::Step step) { return step.stride == 1 && step.padding == 0; });
}

}  // namespace

absl::StatusOr<Tensor> WithChannelVectors(const Tensor& input, Stream stream) {
  return HasChannelVectors(input) ? input : Repack(input, stream);
}

absl::Status ConvolveByGemm(Problem problem, const std::optional<Tensor>& bias, Stream stream) {
  const Tensor& output = problem.output;
  const int64_t groups = output.size(Problem::kGroups);
  const int64_t channels = output.size(kChannels);
  if (IsPointwise(problem) && problem.input.size(kChannels) == problem.filter.size(kChannels)) {
    // Channels-first planes are matrices as they are.
    if (const auto in = AsPlanes(problem.input), out = AsPlanes(output); in && out) {
      const Tensor filter =
          problem.filter.AsStrided({in->size(0), channels, in->size(1)},
                                   {0, problem.filter.stride(Problem::kOuter), problem.filter.stride(kChannels)});
      return Matmul(
          *out, filter, *in,
          {.addend = bias ? std::optional(bias->Unsqueeze(1)) : std::nullopt, .allow_tf32 = problem.allow_tf32},
          stream);
    }
  }
  MYDEV_ASSIGN_OR_RETURN(problem.input, WithChannelVectors(problem.input, stream));
  MYDEV_ASSIGN_OR_RETURN(problem.filter, AsMatrixOfVectors(problem.filter, Problem::kSpatial, stream));
  const bool tensor_cores = HasTensorCores(output.dtype(), problem.allow_tf32, stream.device);
  MYDEV_ASSIGN_OR_RETURN(const device::ImageOperand image, DescribeImage(problem, problem.pixels()));
  const device::MatrixOperand filter =
      DescribeMatrix(problem.filter.AsStrided({groups, channels, problem.entries()},
                                              {problem.filter.stride(0), problem.filter.stride(1), 1}),
                     /*along_depth=*/true);
  Gemm gemm = {output.dtype(),
               tensor_cores,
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
  return RunTiledGemm(gemm, result, stream);
}

absl::Status FilterGradientByGemm(Problem problem, Stream stream) {
  const Tensor wanted = problem.filter;
  MYDEV_ASSIGN_OR_RETURN(problem.input, WithChannelVectors(problem.input, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor gradient, AsMatrixOfVectors(problem.output, Problem::kOuter, stream));
  const bool padded = problem.input.size(kChannels) != wanted.size(kChannels);
  if (padded) {
    MYDEV_ASSIGN_OR_RETURN(problem.filter, EmptyWithPaddedChannels(wanted, stream));
  }
  MYDEV_ASSIGN_OR_RETURN(const device::ImageOperand image, DescribeImage(problem, problem.entries()));
  const device::MatrixOperand matrix = DescribeMatrix(
      gradient.AsStrided({wanted.size(Problem::kGroups), wanted.size(Problem::kOuter), problem.pixels()},
                         {gradient.stride(Problem::kGroups), 1, *MergedStride(gradient, Problem::kOuter, 4)}),
      /*along_depth=*/false);
  const Gemm gemm = {wanted.dtype(),
                     HasTensorCores(wanted.dtype(), problem.allow_tf32, stream.device),
                     problem.pixels(),
                     {"MatrixSource", "kAcrossLines", {&matrix, sizeof(matrix)}},
                     {"ImageSource", "kAcrossLines", {&image, sizeof(image)}},
                     "convolution.cuh"};
  MYDEV_RETURN_IF_ERROR(RunTiledGemm(gemm, {problem.filter}, stream));
  return padded ? Copy(wanted, problem.filter.Narrow(kChannels, 0, wanted.size(kChannels)), stream) : absl::OkStatus();
}

}  // namespace mydev::cuda
