// Group norm and weight norm.
#include <ATen/OpMathType.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <array>

#include "torch_ext/cuda/norm/normalize.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;

// Sizes as [batch, group, channel of the group, position].
struct Groups {
  Groups(const at::Tensor& input, int64_t batch, int64_t channels, int64_t positions, int64_t groups) {
    TORCH_CHECK(groups > 0, "Expected num groups to be greater than 0, got ", groups);
    TORCH_CHECK(channels % groups == 0,
                "Expected number of channels in input to be divisible by num_groups, but got input of shape ",
                input.sizes(), " and num_groups=", groups);
    whole = {batch, groups, channels / groups, positions};
    statistics = {batch, groups, 1, 1};
    parameters = {1, groups, channels / groups, 1};
  }

  // A view, for both the contiguous and the channels-last format.
  mydev::Tensor Split(const at::Tensor& tensor) const { return In(tensor.reshape(bridge::ToIntArrayRef(whole))); }

  mydev::Dims whole;
  mydev::Dims statistics;
  mydev::Dims parameters;
};

TensorTriple GroupNorm(const at::Tensor& input, OptionalTensor weight, OptionalTensor bias, int64_t batch,
                       int64_t channels, int64_t positions, int64_t group_count, double eps) {
  const Groups groups(input, batch, channels, positions, group_count);
  const at::ScalarType type = StatisticsType(input, weight, bias);
  const at::Tensor out = NewTensor(input.sizes(), input.scalar_type(), input.suggest_memory_format());
  const at::Tensor mean = NewTensor({batch, group_count}, at::toOpMathType(type));
  const at::Tensor rstd = NewTensor({batch, group_count}, mean.scalar_type());
  const cuda::Moments moments{Required(mean, "mean", groups.statistics), Required(rstd, "rstd", groups.statistics)};
  const cuda::Affine affine{Reshaped(weight, "weight", groups.parameters), Reshaped(bias, "bias", groups.parameters)};
  Check(cuda::GroupNorm(groups.Split(input), eps, affine, moments, groups.Split(out), OpStream()));
  return {out, mean.to(type), rstd.to(type)};
}

TensorTriple GroupNormBackward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& mean,
                               const at::Tensor& rstd, OptionalTensor weight, int64_t batch, int64_t channels,
                               int64_t positions, int64_t group_count, std::array<bool, 3> wanted) {
  const Groups groups(input, batch, channels, positions, group_count);
  const at::ScalarType type = StatisticsType(input, mean, rstd);
  CheckGradient(grad, input);
  const at::Tensor grad_input =
      NewTensorIf(wanted[0], input.sizes(), input.scalar_type(), input.suggest_memory_format());
  const at::Tensor grad_weight = NewTensorIf(wanted[1], {channels}, type);
  const at::Tensor grad_bias = NewTensorIf(wanted[2], {channels}, type);
  Check(cuda::GroupNormBackward(
      groups.Split(grad), groups.Split(input),
      {Required(mean, "mean", groups.statistics), Required(rstd, "rstd", groups.statistics)},
      Reshaped(weight, "weight", groups.parameters), wanted[0] ? std::optional(groups.Split(grad_input)) : std::nullopt,
      {Reshaped(grad_bias, "bias", groups.parameters), Reshaped(grad_weight, "weight", groups.parameters)},
      OpStream()));
  return {grad_input, grad_weight, grad_bias};
}

// With a further dimension of size 1, so that there is always one to reduce.
at::DimVector AllDimsBut(const at::Tensor& tensor, int64_t kept) {
  at::DimVector dims;
  for (int64_t dim = 0; dim <= tensor.dim(); ++dim) {
    if (dim != WrapDim(tensor, kept)) dims.push_back(dim);
  }
  return dims;
}

TensorPair WeightNorm(const at::Tensor& v, const at::Tensor& g, int64_t dim) {
  const at::Tensor norms = at::linalg_vector_norm(v.unsqueeze(-1), 2, AllDimsBut(v, dim), /*keepdim=*/true,
                                                  at::toOpMathType(v.scalar_type()))
                               .squeeze(-1);
  return {v.mul(g.reshape(norms.sizes()).div(norms)).to(v.scalar_type()), norms.view(g.sizes())};
}

TensorPair WeightNormBackward(const at::Tensor& grad, const at::Tensor& v, const at::Tensor& g,
                              const at::Tensor& saved_norms, int64_t dim) {
  const at::Tensor dot =
      grad.to(saved_norms.scalar_type()).mul(v).unsqueeze(-1).sum(AllDimsBut(v, dim), /*keepdim=*/true).squeeze(-1);
  const at::Tensor norms = saved_norms.reshape(dot.sizes());
  const at::Tensor grad_g = dot.div(norms);
  const at::Tensor grad_v = grad.addcmul(v, grad_g.div(norms), -1).mul_(g.reshape(dot.sizes()).div(norms));
  return {grad_v.to(v.scalar_type()), grad_g.to(g.scalar_type()).view(g.sizes())};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("native_group_norm", &GroupNorm);
  table.Add("native_group_norm_backward", &GroupNormBackward);
  table.Add("_weight_norm_interface", &WeightNorm);
  table.Add("_weight_norm_interface_backward", &WeightNormBackward);
}

}  // namespace torch_mydev
