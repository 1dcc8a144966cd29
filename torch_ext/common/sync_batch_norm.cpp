// The steps of SyncBatchNorm. PyTorch has no CPU kernels for them, so they are made of other ops, for both engines.
#include <ATen/OpMathType.h>
#include <ATen/ops/batch_norm_update_stats.h>
#include <ATen/ops/native_batch_norm_backward.h>

#include "torch_ext/aten/checks.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

// Given to an op as a parameter, this makes it keep its statistics in the compute type.
at::Tensor WideOnes(const at::Tensor& input) {
  return input.new_ones({input.size(1)}, at::toOpMathType(input.scalar_type()));
}

at::Tensor Times(const at::Tensor& values, OptionalTensor factor) {
  return IsPresent(factor) ? values.mul(*factor) : values;
}

at::Tensor PerChannel(const at::Tensor& values, const at::Tensor& input) {
  at::DimVector sizes(input.dim() - 1, 1);
  sizes[0] = input.size(1);
  return values.reshape(sizes);
}

// shift + (input - mean) * scale, in the compute type.
at::Tensor Affine(const at::Tensor& input, const at::Tensor& mean, const at::Tensor& scale, const at::Tensor& shift) {
  return input.sub(PerChannel(mean, input)).mul_(PerChannel(scale, input)).add_(PerChannel(shift, input));
}

TensorPair Statistics(const at::Tensor& input, double eps) {
  const auto [mean, variance] = at::batch_norm_update_stats(input, WideOnes(input), std::nullopt, 0);
  return {mean, variance.add(eps).rsqrt_()};
}

// From the statistics of each process, along dimension 0.
TensorPair GatherStatistics(const at::Tensor& /*input*/, const at::Tensor& means, const at::Tensor& rstds,
                            OptionalTensor running_mean, OptionalTensor running_variance, double momentum, double eps,
                            const at::Tensor& given_counts) {
  const at::Tensor counts = given_counts.to(means.scalar_type()).reshape({-1, 1});
  const at::Tensor total = counts.sum();
  const at::Tensor mean = means.mul(counts).sum(0).div_(total);
  const at::Tensor spreads = rstds.pow(-2).sub_(eps).add_(means.sub(mean).square_());
  const at::Tensor m2 = spreads.mul_(counts).masked_fill_(counts.eq(0), 0).sum(0);
  const auto update = [&](OptionalTensor running, const at::Tensor& value) {
    if (IsPresent(running)) running->copy_(value.mul(momentum).add_(*running, 1 - momentum));
  };
  update(running_mean, mean);
  update(running_variance, m2.div(total.sub(1)));
  return {mean, m2.div(total).add_(eps).rsqrt_()};
}

at::Tensor Apply(const at::Tensor& input, OptionalTensor weight, OptionalTensor bias, const at::Tensor& mean,
                 const at::Tensor& rstd, double /*eps*/) {
  const at::Tensor shift = IsPresent(bias) ? *bias : mean.new_zeros(mean.sizes());
  return Affine(input, mean, Times(rstd, weight), shift).to(input.scalar_type());
}

// The sums of the gradient and of the gradient times (input - mean), then the parameters' gradients.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> BackwardSums(const at::Tensor& grad, const at::Tensor& input,
                                                                        const at::Tensor& mean, const at::Tensor& rstd,
                                                                        OptionalTensor weight, bool for_input,
                                                                        bool for_weight, bool for_bias) {
  const at::Tensor ones = WideOnes(input);
  const auto [unused, centred, plain] =
      at::native_batch_norm_backward(grad, input, ones, std::nullopt, std::nullopt, mean.to(ones.dtype()), ones,
                                     /*train=*/true, 0, {false, true, true});
  const at::ScalarType type = at::native::first_type(weight.value_or(at::Tensor()), input);
  return {for_input ? plain : at::Tensor(), for_input ? centred : at::Tensor(),
          for_weight ? centred.mul(rstd).to(type) : at::Tensor(),
          for_bias ? plain.to(type, false, /*copy=*/true) : at::Tensor()};
}

at::Tensor BackwardApply(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& mean,
                         const at::Tensor& rstd, OptionalTensor weight, const at::Tensor& plain_sum,
                         const at::Tensor& centred_sum, const at::Tensor& counts) {
  const at::Tensor total = counts.sum().neg_();
  return Affine(input, mean, centred_sum.mul(rstd.square()).div_(total), plain_sum.div(total))
      .add_(grad)
      .mul_(PerChannel(Times(rstd, weight), input))
      .to(input.scalar_type());
}

}  // namespace

MYDEV_COMMON_OPS(table) {
  table.Add("batch_norm_stats", &Statistics);
  table.Add("batch_norm_gather_stats_with_counts", &GatherStatistics);
  table.Add("batch_norm_gather_stats",
            [](const at::Tensor& input, const at::Tensor& means, const at::Tensor& rstds, OptionalTensor running_mean,
               OptionalTensor running_variance, double momentum, double eps, int64_t count) {
              return GatherStatistics(input, means, rstds, running_mean, running_variance, momentum, eps,
                                      means.new_full({means.size(0)}, count));
            });
  table.Add("batch_norm_elemt", "out", &Apply);
  table.Add("batch_norm_backward_reduce", &BackwardSums);
  table.Add("batch_norm_backward_elemt", &BackwardApply);
}

}  // namespace torch_mydev
