#include "csrc/cuda/loss/nll_loss.h"

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/loss/nll_loss_params.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/reduce/reduce_loop.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kNllLossFile = "nll_loss.cuh";

absl::StatusOr<Operand> Params(const Tensor& scores, const NllTarget& target, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink sink,
                         GetErrorSink(stream, absl::StatusCode::kOutOfRange,
                                      "Target $0 is out of bounds. With $1 classes, it must be below that and not "
                                      "negative, or be ignore_index."));
  const std::optional<Tensor>& weights = target.weights;
  return Operand::Struct(
      "NllParams", device::NllParams{scores.sizes().back(), scores.strides().back(), target.ignored,
                                     weights ? weights->data() : nullptr, weights ? weights->stride(0) : 0, sink});
}

Operand FirstClass(const Tensor& scores) { return Operand::Address(scores.Select(scores.rank() - 1, 0)); }

// Returns the weight of each loss.
absl::StatusOr<Tensor> Terms(const Tensor& scores, const NllTarget& target, const Tensor& losses, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Operand params, Params(scores, target, stream));
  MYDEV_ASSIGN_OR_RETURN(Tensor weights, Empty(losses.sizes(), ComputeType(scores.dtype()), stream));
  MYDEV_RETURN_IF_ERROR(
      ForEach({kNllLossFile, "nll_term"}, DType::kInt64, losses.sizes(),
              {Operand::Result(losses), Operand::Result(weights), target.classes, FirstClass(scores), params}, stream));
  return weights;
}

}  // namespace

absl::Status NllLosses(const Tensor& scores, const NllTarget& target, const Tensor& out, Stream stream) {
  return Terms(scores, target, out, stream).status();
}

absl::Status NllLoss(const Tensor& scores, const NllTarget& target, bool take_mean, const Tensor& out,
                     const Tensor& total_weight, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Tensor losses, Empty(target.classes.sizes(), ComputeType(scores.dtype()), stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor weights, Terms(scores, target, losses, stream));
  const device::NllTotalParams params{take_mean};
  return Reduce({kNllLossFile, Instantiate("NllTotalOp", losses.dtype()), 2 * losses.element_size(), ParamsOf(params)},
                {losses, weights}, kAllDims, {out, total_weight}, stream);
}

absl::Status NllLossBackward(const Tensor& grad, const NllTarget& target, const std::optional<Tensor>& total_weight,
                             const Tensor& grad_scores, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Operand params, Params(grad_scores, target, stream));
  MYDEV_RETURN_IF_ERROR(Fill(grad_scores, 0.0, stream));
  return ForEach({kNllLossFile, "nll_grad"}, grad_scores.dtype(), target.classes.sizes(),
                 {Operand::Exact(target.classes), FirstClass(grad_scores), grad,
                  total_weight ? Operand(*total_weight) : 1.0, params},
                 stream);
}

}  // namespace mydev::cuda
