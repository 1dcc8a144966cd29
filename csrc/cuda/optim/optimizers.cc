#include "csrc/cuda/optim/optimizers.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kOptimizersFile = "optimizers.cuh";

}  // namespace

absl::Status AdamStep(const TensorLists& lists, const device::AdamOptions& options, Stream stream) {
  const bool amsgrad = lists.size() == 6;
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kOptimizersFile, "adam", lists[0][0].dtype(), amsgrad));
  return LaunchOverLists(kernel, lists, stream, options);
}

absl::Status SgdStep(const TensorLists& lists, const device::SgdOptions& options, Stream stream) {
  const bool momentum = lists.size() == 3;
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kOptimizersFile, "sgd", lists[0][0].dtype(), momentum));
  return LaunchOverLists(kernel, lists, stream, options);
}

absl::Status AdagradStep(const TensorLists& lists, const device::AdagradOptions& options, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kOptimizersFile, "adagrad", lists[0][0].dtype()));
  return LaunchOverLists(kernel, lists, stream, options);
}

absl::Status Unscale(const TensorLists& lists, const Tensor& inverse_scale, const Tensor& found_inf, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kOptimizersFile, "unscale", lists[0][0].dtype()));
  return LaunchOverLists(kernel, lists, stream, inverse_scale.data(), found_inf.data());
}

}  // namespace mydev::cuda
