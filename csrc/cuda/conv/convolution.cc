#include "csrc/cuda/conv/convolution.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

using Problem = ConvolutionProblem;
using ListPlans = Plans<Problem, GemmTiling> (*)(const Problem&, const DeviceProperties&);

constexpr Candidate<Problem, GemmTiling> kConvolutionCandidates[] = {
    {"direct", PlanDirect, RunDirect},
    {"pointwise gemm", PlanPointwise, RunPointwise},
    {"implicit gemm", PlanImplicitGemm, RunImplicitGemm},
};

constexpr Candidate<Problem, GemmTiling> kFilterGradientCandidates[] = {
    {"direct", PlanDirectFilterGradient, RunDirectFilterGradient},
    {"pointwise gemm", PlanPointwiseFilterGradient, RunPointwiseFilterGradient},
    {"implicit gemm", PlanGemmFilterGradient, RunGemmFilterGradient},
};

// Coordinates are 32-bit, and the kernels mark a missing pixel with -2^30.
constexpr int64_t kMaxCoordinate = int64_t{1} << 29;

bool HasCanonicalForm(const Tensor& tensor) { return tensor.rank() >= 3 && tensor.rank() <= 5; }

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
                                    const std::optional<Tensor>& bias, const ConvolutionOptions& options) {
  const int spatial = input.rank() - 2;
  MYDEV_REQUIRE(HasCanonicalForm(input), kInvalidArgument, "a convolution has 1 to 3 dimensions, not ", spatial);
  Problem problem = {Canonical(input, 1, options.groups),
                     Canonical(weight, 0, options.groups),
                     Canonical(output, 1, options.groups),
                     {},
                     options.allow_tf32,
                     bias};
  for (int axis = 0; axis < spatial; ++axis) {
    problem.steps[3 - spatial + axis] = {options.stride[axis], options.dilation[axis], options.padding[axis]};
    MYDEV_REQUIRE(std::max({input.size(2 + axis), options.padding[axis], options.stride[axis],
                            options.dilation[axis]}) < kMaxCoordinate / 4,
                  kUnimplemented, "a convolution over a dimension this long has no kernel");
  }
  return problem;
}

absl::Status WriteBias(const Problem& problem, Stream stream) {
  const Tensor& output = problem.output;
  if (output.numel() == 0) return absl::OkStatus();
  if (!problem.bias) return Fill(output, int64_t{0}, stream);
  const int64_t step = problem.bias->stride(0);
  return Copy(output, problem.bias->AsStrided(output.sizes(), {output.sizes().back() * step, 0, 0, 0, 0, step}),
              stream);
}

absl::StatusOr<Plan<Problem, GemmTiling>> BestPlan(ListPlans candidates, const Problem& problem, Stream stream) {
  const auto plans = candidates(problem, GetEngine().properties(stream.device));
  if (!plans.empty()) return plans.front();
  MYDEV_REQUIRE(problem.has_tiny_groups() || FitsImageOperand(problem.input), kInvalidArgument,
                "the input of a convolution must span fewer than 2^32 elements. Split the batch.");
  return MYDEV_ERROR(kUnimplemented, "a convolution with more than ", kMaxGemmSize,
                     " pixels, weights or outputs has no kernel");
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
void AddPhases(const Problem& problem, int axis, std::vector<Problem>& phases) {
  if (axis == 3 || problem.filter.numel() == 0) return phases.push_back(problem);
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
    AddPhases(phase, axis + 1, phases);
  }
}

}  // namespace

Plans<Problem, GemmTiling> Candidates(const Problem& problem, const DeviceProperties& card) {
  return PlansFrom(kConvolutionCandidates, problem, card);
}

Plans<Problem, GemmTiling> FilterGradientCandidates(const Problem& problem, const DeviceProperties& card) {
  return PlansFrom(kFilterGradientCandidates, problem, card);
}

absl::Status Convolution(const Tensor& out, const Tensor& input, const Tensor& weight,
                         const std::optional<Tensor>& bias, const ConvolutionOptions& options, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Problem problem, MakeProblem(input, weight, out, bias, options));
  if (problem.empty()) return WriteBias(problem, stream);
  MYDEV_ASSIGN_OR_RETURN(const auto plan, BestPlan(Candidates, problem, stream));
  return plan.Run(stream);
}

bool PacksForBothGradients(const Tensor& grad_output, const Tensor& weight, const ConvolutionOptions& options) {
  if (!HasCanonicalForm(grad_output)) return false;
  const Tensor gradient = Canonical(grad_output, 1, options.groups);
  const Problem problem = {gradient, Canonical(weight, 0, options.groups), gradient};
  const bool is_product = problem.entries() == weight.size(1) && Product(options.stride) == 1;
  return !problem.empty() && !problem.has_tiny_groups() && !is_product && !HasChannelVectors(gradient) &&
         gradient.size(Problem::kChannels) % VectorWidth(gradient.dtype()) == 0;
}

absl::Status ConvolutionInputGradient(const Tensor& grad_input, const Tensor& grad_output, const Tensor& weight,
                                      const std::optional<Tensor>& bias, const ConvolutionOptions& options,
                                      Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Problem problem, MakeProblem(grad_input, weight, grad_output, bias, options));
  std::swap(problem.input, problem.output);
  problem.filter = problem.filter.Transpose(Problem::kOuter, Problem::kChannels);
  problem.border_is_absent = true;
  // The input is packed once, not once a phase, and only when every phase has a plan.
  const Tensor input = problem.input;
  const bool packs = Product(options.stride) > 1 && !problem.has_tiny_groups() && !HasChannelVectors(input);
  if (packs) {
    MYDEV_ASSIGN_OR_RETURN(problem.input, EmptyWithPaddedChannels(input, stream));
  }
  std::vector<Problem> phases;
  AddPhases(problem, 0, phases);
  std::vector<Plan<Problem, GemmTiling>> plans;
  for (const Problem& phase : phases) {
    if (phase.empty()) continue;
    MYDEV_ASSIGN_OR_RETURN(plans.emplace_back(), BestPlan(Candidates, phase, stream));
  }
  if (packs) MYDEV_RETURN_IF_ERROR(PackChannels(problem.input, input, stream));
  for (const Problem& phase : phases) {
    if (phase.empty()) MYDEV_RETURN_IF_ERROR(WriteBias(phase, stream));
  }
  for (const auto& plan : plans) MYDEV_RETURN_IF_ERROR(plan.Run(stream));
  return absl::OkStatus();
}

absl::Status ConvolutionWeightGradient(const Tensor& grad_weight, const Tensor& grad_output, const Tensor& input,
                                       const ConvolutionOptions& options, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Problem problem, MakeProblem(input, grad_weight, grad_output, std::nullopt, options));
  if (problem.empty()) return Fill(grad_weight, int64_t{0}, stream);
  MYDEV_ASSIGN_OR_RETURN(const auto plan, BestPlan(FilterGradientCandidates, problem, stream));
  return plan.Run(stream);
}

}  // namespace mydev::cuda
