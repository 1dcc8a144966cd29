// 1 x 1 convolutions as plain products, which may go to cuBLASLt. Gemm() has a table of its own; a tiling here only
// shows that it has a plan.
#include <utility>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

using Problem = ConvolutionProblem;

// [groups, pixels of all samples, channels], for a channels-last tensor.
std::optional<Tensor> AsPixelRows(const Tensor& tensor) {
  const std::optional<int64_t> stride = MergedStride(tensor, Problem::kOuter, 4);
  const int64_t channels = tensor.size(Problem::kChannels);
  if (!stride || (channels > 1 && tensor.stride(Problem::kChannels) != 1)) return std::nullopt;
  return tensor.AsStrided(
      {tensor.size(Problem::kGroups), Product(tensor.sizes().subspan(Problem::kOuter, 4)), channels},
      {tensor.stride(Problem::kGroups), *stride, 1});
}

// [samples, pixels, channels], for a single group whose pixels can be taken as one dimension.
std::optional<Tensor> AsSamples(const Tensor& tensor) {
  const std::optional<int64_t> stride = MergedStride(tensor, Problem::kSpatial, 3);
  if (!stride || tensor.size(Problem::kGroups) != 1) return std::nullopt;
  return tensor.AsStrided({tensor.size(Problem::kOuter), Product(tensor.sizes().subspan(Problem::kSpatial, 3)),
                           tensor.size(Problem::kChannels)},
                          {tensor.stride(Problem::kOuter), *stride, tensor.stride(Problem::kChannels)});
}

// Both are [batch, pixels, channels].
struct PointwiseMatrices {
  Tensor input;
  Tensor output;
  bool by_sample;  // Otherwise the batch counts groups.
};

std::optional<PointwiseMatrices> AsMatrices(const Problem& problem) {
  if (!problem.is_pointwise()) return std::nullopt;
  for (const bool by_sample : {false, true}) {
    const auto view = by_sample ? AsSamples : AsPixelRows;
    const std::optional<Tensor> input = view(problem.input), output = view(problem.output);
    if (input && output) return PointwiseMatrices{*input, *output, by_sample};
  }
  return std::nullopt;
}

// [batch, output channels, input channels]
Tensor FilterMatrices(const Tensor& filter, int64_t batch) {
  const int64_t batch_stride = filter.size(Problem::kGroups) > 1 ? filter.stride(Problem::kGroups) : 0;
  return filter.AsStrided({batch, filter.size(Problem::kOuter), filter.size(Problem::kChannels)},
                          {batch_stride, filter.stride(Problem::kOuter), filter.stride(Problem::kChannels)});
}

// Whether a product for each sample, and then their sum, moves less than transposing both operands.
bool SumsSamples(const PointwiseMatrices& matrices) {
  constexpr int64_t kMostSamples = 1024;  // One thread adds them all.
  const auto& [input, output, by_sample] = matrices;
  return input.size(0) <= kMostSamples &&
         input.size(2) * output.size(2) * ElementSize(SumType(input.dtype())) <=
             input.size(1) * (input.size(2) + output.size(2)) * input.element_size() &&
         input.size(2) * output.size(2) <= kMaxGemmSize;
}

}  // namespace

std::optional<GemmTiling> PlanPointwise(const Problem& problem, const DeviceProperties& card) {
  const std::optional<PointwiseMatrices> matrices = AsMatrices(problem);
  if (!matrices) return std::nullopt;
  const Tensor& out = matrices->output;
  return TileGemm({out.dtype(), problem.allow_tf32, out.size(0), out.size(1), out.size(2), problem.entries()}, card);
}

absl::Status RunPointwise(const Problem& problem, const GemmTiling& /*tiling*/, Stream stream) {
  const auto [input, output, by_sample] = *AsMatrices(problem);
  GemmOptions options = {.allow_tf32 = problem.allow_tf32};
  if (const std::optional<Tensor>& bias = problem.bias) {
    const int64_t step = bias->stride(0);
    options.addend = bias->AsStrided(output.sizes(), {by_sample ? 0 : output.size(2) * step, 0, step});
  }
  return Gemm(output, input, FilterMatrices(problem.filter, input.size(0)).Transpose(1, 2), options, stream);
}

std::optional<GemmTiling> PlanPointwiseFilterGradient(const Problem& problem, const DeviceProperties& card) {
  if (!AsMatrices(problem)) return std::nullopt;
  const Tensor& filter = problem.filter;
  return TileGemm({filter.dtype(), problem.allow_tf32, filter.size(Problem::kGroups), filter.size(Problem::kOuter),
                   problem.entries(), problem.pixels()},
                  card);
}

absl::Status RunPointwiseFilterGradient(const Problem& problem, const GemmTiling& /*tiling*/, Stream stream) {
  PointwiseMatrices matrices = *AsMatrices(problem);
  auto& [input, output, by_sample] = matrices;
  const GemmOptions options = {.allow_tf32 = problem.allow_tf32};
  const Tensor gradient = FilterMatrices(problem.filter, problem.filter.size(Problem::kGroups));
  if (by_sample && input.size(0) > 1) {
    if (SumsSamples(matrices)) {
      MYDEV_ASSIGN_OR_RETURN(const Tensor partials,
                             Empty({input.size(0), output.size(2), input.size(2)}, SumType(input.dtype()), stream));
      MYDEV_RETURN_IF_ERROR(Gemm(partials, output.Transpose(1, 2), input, options, stream));
      return ReduceSplits(partials, input.dtype(), {gradient}, stream);
    }
    for (auto [matrix, tensor] : {std::pair(&input, &problem.input), std::pair(&output, &problem.output)}) {
      MYDEV_ASSIGN_OR_RETURN(const Tensor packed, AsMatrixOfVectors(*tensor, Problem::kOuter, stream));
      *matrix = AsPixelRows(packed)->Narrow(2, 0, matrix->size(2));
    }
  }
  return Gemm(gradient, output.Transpose(1, 2), input, options, stream);
}

}  // namespace mydev::cuda
