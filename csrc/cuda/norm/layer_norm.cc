#include "csrc/cuda/norm/layer_norm.h"

#include "csrc/cuda/reduce/rows.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kLayerNormFile = "layer_norm.cuh";

}  // namespace

absl::Status LayerNorm(const Tensor& input, const Affine& affine, double eps, const Tensor& out,
                       const std::optional<Tensor>& means, const Tensor& rstds, Stream stream) {
  if (means && means->dtype() == ComputeType(input.dtype()) && !SuitsOneBlockEach(input.size(0), input.size(1))) {
    const Dims column = {input.size(0), 1};
    const Moments moments{means->AsStrided(column, {1, 1}), rstds.AsStrided(column, {1, 1})};
    MYDEV_RETURN_IF_ERROR(FindMoments(input, OneDim(1), eps, moments, {}, stream));
    return Normalize(input, moments, affine, out.AsStrided(input.sizes(), {input.size(1), 1}), stream);
  }
  const DType parameters = affine.weight ? affine.weight->dtype() : affine.bias ? affine.bias->dtype() : input.dtype();
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kLayerNormFile, "layer_norm_rows", input.dtype(), parameters, rstds.dtype()));
  const RowLaunch launch = PlanRows(input, input.size(0), input.size(1), 1,
                                    affine.bias     ? 2
                                    : affine.weight ? 1
                                                    : 0,
                                    parameters);
  return kernel.Launch(stream, launch.shape, launch.plan, input.data(), DataOrNull(affine.weight),
                       DataOrNull(affine.bias), eps, out.data(), DataOrNull(means), rstds.data());
}

absl::Status LayerNormBackward(const Tensor& grad, const Tensor& input, const std::optional<Tensor>& means,
                               const Tensor& rstds, const std::optional<Tensor>& weight,
                               const std::optional<Tensor>& grad_input, const GradSums& grad_affine, Stream stream) {
  const DType parameters = weight ? weight->dtype() : input.dtype();
  const auto run = [&](std::string_view name, const RowLaunch& launch, auto... sums) -> absl::Status {
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                           GetKernel(kLayerNormFile, name, input.dtype(), parameters, rstds.dtype()));
    return kernel.Launch(stream, launch.shape, launch.plan, grad.data(), input.data(), DataOrNull(weight),
                         DataOrNull(means), rstds.data(), grad_input->data(), sums...);
  };
  const bool wants_both = grad_input && (grad_affine.plain || grad_affine.normalised);
  if (const auto launch = wants_both ? PlanSummedRows(grad, 2, parameters) : std::nullopt) {
    const Dims sizes = {launch->shape.grid.x, input.size(1)};
    MYDEV_ASSIGN_OR_RETURN(const Tensor plain, Empty(sizes, ComputeType(input.dtype()), stream));
    MYDEV_ASSIGN_OR_RETURN(const Tensor normalised, Empty(sizes, plain.dtype(), stream));
    MYDEV_RETURN_IF_ERROR(run("layer_norm_all_grads_rows", *launch, plain.data(), normalised.data()));
    return MergeGradSums({plain, normalised}, OneDim(0), grad_affine, stream);
  }
  if (grad_input) {
    MYDEV_RETURN_IF_ERROR(
        run("layer_norm_grad_rows", PlanRows(grad, input.size(0), input.size(1), 2, weight ? 1 : 0, parameters)));
  }
  return SumGrads(grad, input, means, rstds, OneDim(0), grad_affine, stream);
}

}  // namespace mydev::cuda
