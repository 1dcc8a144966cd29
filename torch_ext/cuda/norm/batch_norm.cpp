// Batch norm, under each of its schemas.
#include <ATen/OpMathType.h>

#include <array>

#include "torch_ext/bridge/storage.h"
#include "torch_ext/cuda/norm/normalize.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using TensorQuad = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

constexpr cuda::DimSet kAllButChannels = ~cuda::OneDim(1);

// Of a tensor that has a value for each channel and is broadcast to the input.
mydev::Dims ChannelSizes(const at::Tensor& input) {
  mydev::Dims sizes(input.dim(), 1);
  const int64_t channels = input.size(1);
  sizes[1] = channels;
  return sizes;
}

at::MemoryFormat ResultFormat(const at::Tensor& input) {
  return input.is_contiguous() ? at::MemoryFormat::Contiguous : input.suggest_memory_format();
}

// What measuring a batch writes.
struct Statistics {
  Statistics(const at::Tensor& input, OptionalTensor running_mean, OptionalTensor running_variance, double momentum) {
    TORCH_CHECK(input.numel() > 0,
                "input tensor must have at least one element, but got input_sizes = ", input.sizes());
    const mydev::Dims sizes = ChannelSizes(input);
    for (const at::Tensor& tensor : {OrUndefined(running_mean), OrUndefined(running_variance)}) {
      if (!tensor.defined()) continue;
      TORCH_CHECK(tensor.dim() == 1 || tensor.is_contiguous(), "batch_norm(): running statistics must be 1-D.");
      Materialize(tensor);  // Some schemas do not admit that they write these.
    }
    mean = NewTensor({sizes[1]}, at::toOpMathType(input.scalar_type()));
    spread = NewTensor({sizes[1]}, mean.scalar_type());
    running = {Reshaped(running_mean, "running_mean", sizes), Reshaped(running_variance, "running_var", sizes),
               momentum};
  }

  at::Tensor mean;
  at::Tensor spread;
  cuda::RunningMoments running;
};

TensorTriple BatchNorm(const at::Tensor& input, OptionalTensor weight, OptionalTensor bias, OptionalTensor running_mean,
                       OptionalTensor running_variance, bool training, double momentum, double eps) {
  const at::ScalarType type = StatisticsType(input, weight, bias, running_mean, running_variance);
  const mydev::Dims sizes = ChannelSizes(input);
  const cuda::Affine affine{Reshaped(weight, "weight", sizes), Reshaped(bias, "bias", sizes)};
  const at::Tensor out = NewTensor(input.sizes(), input.scalar_type(), ResultFormat(input));
  if (!training) {
    Check(cuda::NormalizeByVariance(In(input), Required(running_mean, "running_mean", sizes),
                                    Required(running_variance, "running_var", sizes), eps, affine, Out(out),
                                    OpStream()));
    return {out, NewTensor({0}, type), NewTensor({0}, type)};
  }
  const auto [mean, rstd, running] = Statistics(input, running_mean, running_variance, momentum);
  Check(cuda::BatchNorm(In(input), eps, affine, running, {Required(mean, "mean", sizes), Required(rstd, "rstd", sizes)},
                        Out(out), OpStream()));
  return {out, mean.to(type), rstd.to(type)};
}

TensorTriple BatchNormWithoutStatistics(const at::Tensor& input, OptionalTensor weight, OptionalTensor bias,
                                        bool training, double momentum, double eps) {
  return BatchNorm(input, weight, bias, {}, {}, training, momentum, eps);
}

TensorTriple BatchNormLegit(const at::Tensor& input, OptionalTensor weight, OptionalTensor bias, at::Tensor& mean,
                            at::Tensor& variance, bool training, double momentum, double eps) {
  return BatchNorm(input, weight, bias, mean, variance, training, momentum, eps);
}

// The fourth result is a workspace that only cuDNN fills.
template <class Running, bool kTraining>
TensorQuad BatchNormWithReserve(const at::Tensor& input, OptionalTensor weight, OptionalTensor bias, Running mean,
                                Running variance, double momentum, double eps) {
  return std::tuple_cat(BatchNorm(input, weight, bias, mean, variance, kTraining, momentum, eps),
                        std::tuple(NewTensor({0}, at::kByte)));
}

TensorTriple BatchNormBackward(const at::Tensor& grad, const at::Tensor& input, OptionalTensor weight,
                               OptionalTensor running_mean, OptionalTensor running_variance, OptionalTensor saved_mean,
                               OptionalTensor saved_rstd, bool training, double eps, std::array<bool, 3> wanted) {
  const at::ScalarType type = StatisticsType(input, weight, running_mean, running_variance, saved_mean, saved_rstd);
  CheckGradient(grad, input);
  const mydev::Dims sizes = ChannelSizes(input);
  const cuda::Moments moments =
      training ? cuda::Moments{Required(saved_mean, "save_mean", sizes), Required(saved_rstd, "save_invstd", sizes)}
               : cuda::Moments{
                     Required(running_mean, "running_mean", sizes),
                     Check(cuda::InverseDeviation(Required(running_variance, "running_var", sizes), eps, OpStream()))};
  const at::Tensor grad_input =
      NewTensorIf(wanted[0], input.sizes(), input.scalar_type(), input.suggest_memory_format());
  const at::Tensor grad_weight = NewTensorIf(wanted[1], {sizes[1]}, type);
  const at::Tensor grad_bias = NewTensorIf(wanted[2], {sizes[1]}, type);
  Check(cuda::BatchNormBackward(
      In(grad), In(input), moments, !training, Reshaped(weight, "weight", sizes), OutIfDefined(grad_input),
      {Reshaped(grad_bias, "bias", sizes), Reshaped(grad_weight, "weight", sizes)}, OpStream()));
  return {grad_input, grad_weight, grad_bias};
}

TensorPair UpdateStatistics(const at::Tensor& input, OptionalTensor running_mean, OptionalTensor running_variance,
                            double momentum) {
  const at::ScalarType type = StatisticsType(input, running_mean, running_variance);
  const auto [mean, variance, running] = Statistics(input, running_mean, running_variance, momentum);
  Check(cuda::FindMoments(In(input), kAllButChannels, std::nullopt, {Out(mean), Out(variance)}, running, OpStream()));
  return {mean.to(type), variance.to(type)};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("native_batch_norm", "out", &BatchNorm);
  table.Add("_native_batch_norm_legit", "out", &BatchNormLegit);
  table.Add("_native_batch_norm_legit.no_stats", "no_stats_out", &BatchNormWithoutStatistics);
  table.Add("_batch_norm_with_update", "out", &BatchNormWithReserve<at::Tensor&, true>);
  table.Add("_batch_norm_no_update", &BatchNormWithReserve<OptionalTensor, false>);
  table.Add("batch_norm_update_stats", &UpdateStatistics);
  table.Add("native_batch_norm_backward", &BatchNormBackward);
  table.Add("batch_norm_backward",
            [](const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight, OptionalTensor running_mean,
               OptionalTensor running_variance, OptionalTensor saved_mean, OptionalTensor saved_rstd, bool training,
               double eps, std::array<bool, 3> wanted, const at::Tensor& /*reserve*/) {
              return BatchNormBackward(grad, input, weight, running_mean, running_variance, saved_mean, saved_rstd,
                                       training, eps, wanted);
            });
}

}  // namespace torch_mydev
