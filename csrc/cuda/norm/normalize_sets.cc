#include "csrc/cuda/norm/normalize_sets.h"

#include <algorithm>
#include <initializer_list>
#include <limits>

#include "csrc/cuda/norm/normalize_params.h"
#include "csrc/cuda/norm/normalize_sets_params.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/cuda/reduce/rows.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kSetsFile = "normalize_sets.cuh";
// Sets this small take less time than the launch that they save, even if they are too few to fill the device.
constexpr int64_t kQuickSetBytes = 16 * 1024;
// Shorter runs leave much of their sectors unused.
constexpr int64_t kShortestRunBytes = 96;
constexpr int64_t kSetStepsPerThread = 4;

struct SetLaunch {
  device::SetPlan plan;
  LaunchShape shape;
  int width;
  DType parameters;
};

// All of `wholes` but the last, the result, are kept on the chip. `per_channel` must agree in dtype.
std::optional<SetLaunch> PlanSets(const Sets& sets, std::initializer_list<const Tensor*> wholes,
                                  std::initializer_list<std::optional<Tensor>> per_channel) {
  const Tensor& first = **wholes.begin();
  std::optional<DType> parameters;
  for (const std::optional<Tensor>& tensor : per_channel) {
    if (!tensor) continue;
    if (!tensor->IsContiguous() || parameters.value_or(tensor->dtype()) != tensor->dtype()) return std::nullopt;
    parameters = tensor->dtype();
  }
  const int64_t run_bytes = sets.length * first.element_size();
  const int64_t staged_bytes = RoundUp((std::ssize(wholes) - 1) * sets.runs * run_bytes, kVectorBytes);
  const int64_t shared_bytes = staged_bytes + std::max<int64_t>(2 * sets.channels, 4) * ComputeSize(first.dtype());
  // Half of the multiprocessors, with whole sets in flight, are quicker than all of them in two passes.
  const bool fills_device = 2 * sets.count >= GetEngine().properties(first.device()).multiprocessors;
  if (!std::ranges::all_of(wholes, &Tensor::IsContiguous) || first.numel() == 0 ||
      sets.count > std::numeric_limits<int32_t>::max() || shared_bytes > RoomForRows(first.device()) ||
      (!fills_device && staged_bytes > kQuickSetBytes) ||
      (sets.run_stride != sets.length && run_bytes < kShortestRunBytes)) {
    return std::nullopt;
  }
  const bool aligned = run_bytes % kVectorBytes == 0 &&
                       std::ranges::all_of(wholes, [](const Tensor* whole) { return whole->IsAligned(kVectorBytes); });
  const int width = aligned ? kVectorBytes / first.element_size() : 1;
  const int64_t vectors = sets.runs * sets.length / width;
  const int64_t threads =
      std::min<int64_t>(RoundUp(CeilDiv(vectors, kSetStepsPerThread), kWarp), device::kMaxRowThreads);
  return SetLaunch{
      {sets.stride, sets.run_stride, MakeDivider<int32_t>(sets.length / width), static_cast<int32_t>(vectors),
       static_cast<int32_t>(sets.channels), static_cast<int32_t>(sets.groups)},
      {{sets.count}, {threads}, shared_bytes},
      width,
      parameters.value_or(first.dtype())};
}

}  // namespace

Sets Sets::OfChannels(const Tensor& batch) {
  const int64_t channels = batch.size(1), length = Product(batch.sizes().subspan(2));
  return {channels, batch.size(0), length, length, channels * length, channels, 1};
}

Sets Sets::OfGroups(const Tensor& groups) {
  const int64_t runs = groups.size(2), length = groups.size(3);
  return {groups.size(0) * groups.size(1), runs, length, runs * length, length, groups.size(1), runs};
}

absl::StatusOr<bool> TryNormalizeSets(const Sets& sets, const Tensor& input, double eps, const Affine& affine,
                                      const RunningMoments& running, const Moments& moments, const Tensor& out,
                                      Stream stream) {
  const std::optional<SetLaunch> launch =
      PlanSets(sets, {&input, &out}, {affine.weight, affine.bias, running.mean, running.variance});
  if (!launch) return false;
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kSetsFile, "normalize_sets", input.dtype(), launch->parameters, launch->width));
  const device::MomentsParams params{static_cast<double>(sets.runs * sets.length), running.momentum, eps, false};
  MYDEV_RETURN_IF_ERROR(kernel.Launch(
      stream, launch->shape, launch->plan, params, input.data(), DataOrNull(affine.weight), DataOrNull(affine.bias),
      out.data(), moments.mean.data(), moments.rstd.data(), DataOrNull(running.mean), DataOrNull(running.variance)));
  return true;
}

absl::StatusOr<bool> TryBatchNormBackward(const Tensor& grad, const Tensor& input, const Moments& moments,
                                          const std::optional<Tensor>& weight, const Tensor& grad_input,
                                          const GradSums& grad_affine, Stream stream) {
  const std::optional<SetLaunch> launch =
      PlanSets(Sets::OfChannels(input), {&grad, &input, &grad_input},
               {moments.mean, moments.rstd, weight, grad_affine.plain, grad_affine.normalised});
  if (!launch) return false;
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kSetsFile, "normalize_sets_grad", input.dtype(), launch->parameters, launch->width));
  MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, launch->shape, launch->plan, grad.data(), input.data(),
                                      moments.mean.data(), moments.rstd.data(), DataOrNull(weight), grad_input.data(),
                                      DataOrNull(grad_affine.plain), DataOrNull(grad_affine.normalised)));
  return true;
}

}  // namespace mydev::cuda
