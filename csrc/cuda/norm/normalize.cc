#include "csrc/cuda/norm/normalize.h"

#include "csrc/cuda/norm/normalize_params.h"
#include "csrc/cuda/norm/normalize_sets.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kNormalizeFile = "normalize.cuh";

Operand Or(const std::optional<Tensor>& tensor, double absent) { return tensor ? Operand(*tensor) : Operand(absent); }

absl::Status RunGradSums(absl::Span<const Tensor> inputs, DimSet dims, const GradSums& out, Stream stream,
                         std::string_view op = "GradSumsOp") {
  if (!out.plain && !out.normalised) return absl::OkStatus();
  const DType compute = ComputeType(inputs[0].dtype());
  const DType dtype = (out.plain ? out.plain : out.normalised)->dtype();
  return Reduce({kNormalizeFile, Instantiate(op, compute), 2 * ElementSize(compute)}, inputs, dims,
                {{out.plain, dtype}, {out.normalised, dtype}}, stream);
}

absl::StatusOr<GradSums> EmptySums(const Tensor& input, DimSet dims, Stream stream) {
  const Dims sizes = ReducedSizes(input.sizes(), dims);
  GradSums sums;
  MYDEV_ASSIGN_OR_RETURN(sums.plain, Empty(sizes, ComputeType(input.dtype()), stream));
  MYDEV_ASSIGN_OR_RETURN(sums.normalised, Empty(sizes, ComputeType(input.dtype()), stream));
  return sums;
}

absl::Status InputGrad(const Tensor& grad, const Tensor& input, const Moments& moments, DimSet dims,
                       const GradSums& sums, const Operand& inner_weight, const Operand& outer_weight,
                       const Tensor& grad_input, Stream stream) {
  const double share = 1 / static_cast<double>(ReducedCount(input.sizes(), dims));
  return Map(
      {kNormalizeFile, "normalize_grad"}, ComputeType(input.dtype()), grad_input,
      {grad, input, moments.mean, moments.rstd, *sums.plain, *sums.normalised, share, inner_weight, outer_weight},
      stream);
}

absl::Status RunMoments(absl::Span<const Tensor> inputs, DimSet dims, std::optional<double> eps, const Moments& out,
                        const RunningMoments& running, Stream stream) {
  const auto count = static_cast<double>(ReducedCount(inputs[0].sizes(), dims));
  const device::MomentsParams params{count, running.momentum, eps.value_or(0), !eps};
  const DType compute = ComputeType(inputs[0].dtype());
  return Reduce({kNormalizeFile, Instantiate("MomentsOp", compute), 3 * ElementSize(compute), ParamsOf(params)}, inputs,
                dims, {out.mean, out.rstd, {running.mean, out.mean.dtype()}, {running.variance, out.mean.dtype()}},
                stream);
}

// A group's few channels would fill no vector. So each channel is measured, and then given its group's moments.
absl::Status GroupNormByChannels(const Tensor& input, double eps, const Affine& affine, const Moments& moments,
                                 const Tensor& out, Stream stream) {
  const Dims sizes = ReducedSizes(input.sizes(), OneDim(3));
  MYDEV_ASSIGN_OR_RETURN(const Tensor mean, Empty(sizes, moments.mean.dtype(), stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor spread, Empty(sizes, moments.mean.dtype(), stream));
  MYDEV_RETURN_IF_ERROR(RunMoments({input}, OneDim(3), std::nullopt, {mean, spread}, {}, stream));
  MYDEV_RETURN_IF_ERROR(RunMoments({mean, spread}, OneDim(2) | OneDim(3), eps, moments, {}, stream));
  MYDEV_RETURN_IF_ERROR(Copy(mean, moments.mean, stream));
  MYDEV_RETURN_IF_ERROR(Copy(spread, moments.rstd, stream));
  return Normalize(input, {mean, spread}, affine, out, stream);
}

absl::Status MeasureAndNormalize(const Sets& sets, DimSet dims, const Tensor& input, double eps, const Affine& affine,
                                 const RunningMoments& running, const Moments& moments, const Tensor& out,
                                 Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const bool done, TryNormalizeSets(sets, input, eps, affine, running, moments, out, stream));
  if (done) return absl::OkStatus();
  MYDEV_RETURN_IF_ERROR(FindMoments(input, dims, eps, moments, running, stream));
  return Normalize(input, moments, affine, out, stream);
}

}  // namespace

absl::Status FindMoments(const Tensor& input, DimSet dims, std::optional<double> eps, const Moments& out,
                         const RunningMoments& running, Stream stream) {
  return RunMoments({input}, dims, eps, out, running, stream);
}

absl::Status Normalize(const Tensor& input, const Moments& moments, const Affine& affine, const Tensor& out,
                       Stream stream) {
  return Map({kNormalizeFile, "normalize"}, ComputeType(input.dtype()), out,
             {input, moments.mean, moments.rstd, Or(affine.weight, 1), Or(affine.bias, 0)}, stream);
}

absl::Status BatchNorm(const Tensor& input, double eps, const Affine& affine, const RunningMoments& running,
                       const Moments& moments, const Tensor& out, Stream stream) {
  return MeasureAndNormalize(Sets::OfChannels(input), ~OneDim(1), input, eps, affine, running, moments, out, stream);
}

absl::Status GroupNorm(const Tensor& input, double eps, const Affine& affine, const Moments& moments, const Tensor& out,
                       Stream stream) {
  // Below this, the further launches cost more than they save.
  constexpr int64_t kLargeInput = 1 << 19;
  if (input.stride(2) == 1 && input.size(3) > 1 && input.numel() >= kLargeInput) {
    return GroupNormByChannels(input, eps, affine, moments, out, stream);
  }
  return MeasureAndNormalize(Sets::OfGroups(input), OneDim(2) | OneDim(3), input, eps, affine, {}, moments, out,
                             stream);
}

absl::Status NormalizeByVariance(const Tensor& input, const Tensor& mean, const Tensor& variance, double eps,
                                 const Affine& affine, const Tensor& out, Stream stream) {
  return Map({kNormalizeFile, "normalize_by_variance"}, ComputeType(input.dtype()), out,
             {input, mean, variance, Or(affine.weight, 1), Or(affine.bias, 0), eps}, stream);
}

absl::StatusOr<Tensor> InverseDeviation(const Tensor& variance, double eps, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Tensor rstd, Empty(variance.sizes(), ComputeType(variance.dtype()), stream));
  MYDEV_RETURN_IF_ERROR(Map({kNormalizeFile, "inverse_deviation"}, rstd.dtype(), rstd, {variance, eps}, stream));
  return rstd;
}

absl::Status SumGrads(const Tensor& grad, const Tensor& input, const std::optional<Tensor>& mean, const Tensor& rstd,
                      DimSet dims, const GradSums& out, Stream stream) {
  if (!mean) return RunGradSums({grad, input, rstd}, dims, out, stream, "UncentredGradSumsOp");
  return RunGradSums({grad, input, *mean, rstd}, dims, out, stream);
}

absl::Status MergeGradSums(const GradSums& parts, DimSet dims, const GradSums& out, Stream stream) {
  return RunGradSums({*parts.plain, *parts.normalised}, dims, out, stream);
}

absl::Status BatchNormBackward(const Tensor& grad, const Tensor& input, const Moments& moments, bool frozen,
                               const std::optional<Tensor>& weight, const std::optional<Tensor>& grad_input,
                               const GradSums& grad_affine, Stream stream) {
  constexpr DimSet kDims = ~OneDim(1);
  const DType compute = ComputeType(input.dtype());
  if (frozen || !grad_input) {
    MYDEV_RETURN_IF_ERROR(SumGrads(grad, input, moments.mean, moments.rstd, kDims, grad_affine, stream));
    if (!grad_input) return absl::OkStatus();
    return Map({kNormalizeFile, "normalize_frozen_grad"}, compute, *grad_input, {grad, moments.rstd, Or(weight, 1)},
               stream);
  }
  MYDEV_ASSIGN_OR_RETURN(const bool done,
                         TryBatchNormBackward(grad, input, moments, weight, *grad_input, grad_affine, stream));
  if (done) return absl::OkStatus();
  GradSums sums = grad_affine;
  const bool sums_are_results = sums.plain && sums.normalised && sums.plain->dtype() == compute;
  if (!sums_are_results) {
    MYDEV_ASSIGN_OR_RETURN(sums, EmptySums(input, kDims, stream));
  }
  MYDEV_RETURN_IF_ERROR(SumGrads(grad, input, moments.mean, moments.rstd, kDims, sums, stream));
  if (!sums_are_results) MYDEV_RETURN_IF_ERROR(MergeGradSums(sums, 0, grad_affine, stream));
  return InputGrad(grad, input, moments, kDims, sums, 1.0, Or(weight, 1), *grad_input, stream);
}

absl::Status GroupNormBackward(const Tensor& grad, const Tensor& input, const Moments& moments,
                               const std::optional<Tensor>& weight, const std::optional<Tensor>& grad_input,
                               const GradSums& grad_affine, Stream stream) {
  constexpr DimSet kGroup = OneDim(2) | OneDim(3);
  MYDEV_ASSIGN_OR_RETURN(const GradSums of_channel, EmptySums(input, OneDim(3), stream));
  MYDEV_RETURN_IF_ERROR(SumGrads(grad, input, moments.mean, moments.rstd, OneDim(3), of_channel, stream));
  absl::InlinedVector<Tensor, 3> terms{*of_channel.plain, *of_channel.normalised};
  MYDEV_RETURN_IF_ERROR(RunGradSums(terms, OneDim(0), grad_affine, stream));
  if (!grad_input) return absl::OkStatus();

  if (weight) terms.push_back(*weight);
  MYDEV_ASSIGN_OR_RETURN(const GradSums of_group, EmptySums(input, kGroup, stream));
  MYDEV_RETURN_IF_ERROR(RunGradSums(terms, kGroup, of_group, stream));
  return InputGrad(grad, input, moments, kGroup, of_group, Or(weight, 1), 1.0, *grad_input, stream);
}

}  // namespace mydev::cuda
