#include "csrc/cuda/conv/convolution.h"

#include <algorithm>
#include <numeric>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/pointwise/copy.h"

namespace mydev::cuda {
namespace {

using Problem = ConvolutionProblem;

// Coordinates are 32-bit, and the kernels mark a missing pixel with -2^30.
constexpr int64_t kMaxCoordinate = int64_t{1} << 29;

// Splits dimension `grouped` (0 or 1) of a PyTorch tensor into groups, and moves its channels last.
Tensor Canonical(const Tensor& tensor, int grouped, int64_t groups) {
  Dims sizes = {groups, tensor.size(0), 1, 1, 1, tensor.size(1)};
  Dims strides = {tensor.size(grouped) / groups * tensor.stride(grouped), tensor.stride(0), 0, 0, 0, tensor.stride(1)};
  sizes[grouped == 0 ? Problem::kOuter : Problem::kChannels] /= groups;
  for (int dim = 2; dim < tensor.rank(); ++dim) {
    sizes[Problem::kChannels - tensor.rank() + dim] = tensor.size(dim);
    strides[Problem::kChannels - tensor.rank() + dim] = tensor.stride(dim);
  }
  return tensor.AsStrided(sizes, strides);
}

absl::StatusOr<Problem> MakeProblem(const Tensor& input, const Tensor& weight, const Tensor& output,
                                    const ConvolutionOptions& options) {
  const int spatial = input.rank() - 2;
  MYDEV_REQUIRE(spatial >= 1 && spatial <= 3, kInvalidArgument, "a convolution has 1 to 3 dimensions, not ", spatial);
  Problem problem = {Canonical(input, 1, options.groups),
                     Canonical(weight, 0, options.groups),
                     Canonical(output, 1, options.groups),
                     {},
                     options.allow_tf32};
  for (int axis = 0; axis < spatial; ++axis) {
    problem.steps[3 - spatial + axis] = {options.stride[axis], options.dilation[axis], options.padding[axis]};
    MYDEV_REQUIRE(std::max({input.size(2 + axis), options.padding[axis], options.stride[axis],
                            options.dilation[axis]}) < kMaxCoordinate / 4,
                  kUnimplemented, "a convolution over a dimension this long has no kernel");
  }
  return problem;
}

// A GEMM's tile would be almost all padding.
bool HasTinyGroups(const Problem& problem) {
  const Tensor& filter = problem.filter;
  return filter.size(Problem::kGroups) > 1 && filter.size(Problem::kOuter) * filter.size(Problem::kChannels) <= 32;
}

absl::Status Convolve(const Problem& problem, const std::optional<Tensor>& bias, Stream stream) {
  const Tensor& output = problem.output;
  if (output.numel() == 0) return absl::OkStatus();
  if (problem.filter.numel() == 0 || problem.input.numel() == 0) {
    if (!bias) return Fill(output, int64_t{0}, stream);
    const int64_t step = bias->stride(0);
    return Copy(output, bias->AsStrided(output.sizes(), {output.sizes().back() * step, 0, 0, 0, 0, step}), stream);
  }
  return HasTinyGroups(problem) ? ConvolveDirectly(problem, bias, stream) : ConvolveByGemm(problem, bias, stream);
}

// Every `step`-th element along `dim`, from `first` on.
Tensor Every(const Tensor& tensor, int dim, int64_t first, int64_t step) {
  const Tensor rest = tensor.Narrow(dim, first, tensor.size(dim) - first);
  Dims sizes(rest.sizes().begin(), rest.sizes().end());
  Dims strides(rest.strides().begin(), rest.strides().end());
  sizes[dim] = CeilDiv(sizes[dim], step);
  strides[dim] *= step;
  return rest.AsStrided(sizes, strides);
}

// The positions of the input's gradient that are equal modulo the stride meet the same taps. Each such phase is a
// convolution of stride 1 over the output's gradient, so no product with an inserted zero is ever computed.
// From `axis` on, `problem` still has the steps of the forward convolution.
absl::Status ConvolvePhases(const Problem& problem, int axis, const std::optional<Tensor>& bias, Stream stream) {
  if (axis == 3) {
    MYDEV_RETURN_IF_ERROR(Convolve(problem, bias, stream));
    const bool empty = problem.output.numel() == 0 || problem.filter.numel() == 0 || problem.input.numel() == 0;
    return empty || HasTinyGroups(problem) ? absl::OkStatus() : RepairBorder(problem, bias, stream);
  }
  const int dim = Problem::kSpatial + axis;
  const auto [stride, dilation, padding] = problem.steps[axis];
  const int64_t common = std::gcd(stride, dilation);
  for (int64_t residue = 0; residue < std::min(stride, problem.output.size(dim)); ++residue) {
    int64_t tap = 0;
    while (tap < problem.filter.size(dim) && (residue + padding - tap * dilation) % stride != 0) ++tap;
    Problem phase = problem;
    phase.output = Every(problem.output, dim, residue, stride);
    phase.filter = Every(problem.filter, dim, tap, stride / common);
    phase.steps[axis] = {1, -dilation / common, (tap * dilation - residue - padding) / stride};
    MYDEV_RETURN_IF_ERROR(phase.filter.numel() == 0 ? Convolve(phase, bias, stream)
                                                    : ConvolvePhases(phase, axis + 1, bias, stream));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Convolution(const Tensor& out, const Tensor& input, const Tensor& weight,
                         const std::optional<Tensor>& bias, const ConvolutionOptions& options, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Problem problem, MakeProblem(input, weight, out, options));
  return Convolve(problem, bias, stream);
}

absl::Status ConvolutionInputGradient(const Tensor& grad_input, const Tensor& grad_output, const Tensor& weight,
                                      const std::optional<Tensor>& bias, const ConvolutionOptions& options,
                                      Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Problem problem, MakeProblem(grad_input, weight, grad_output, options));
  std::swap(problem.input, problem.output);
  problem.filter = problem.filter.Transpose(Problem::kOuter, Problem::kChannels);
  if (Product(options.stride) > 1 && !HasTinyGroups(problem)) {
    // Once, not once a phase.
    MYDEV_ASSIGN_OR_RETURN(problem.input, WithChannelVectors(problem.input, stream));
  }
  return ConvolvePhases(problem, 0, bias, stream);
}

absl::Status ConvolutionWeightGradient(const Tensor& grad_weight, const Tensor& grad_output, const Tensor& input,
                                       const ConvolutionOptions& options, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Problem problem, MakeProblem(input, grad_weight, grad_output, options));
  if (grad_weight.numel() == 0 || grad_output.numel() == 0 || input.numel() == 0)
    return Fill(grad_weight, int64_t{0}, stream);
  return HasTinyGroups(problem) ? FilterGradientDirectly(problem, stream) : FilterGradientByGemm(problem, stream);
}

}  // namespace mydev::cuda
