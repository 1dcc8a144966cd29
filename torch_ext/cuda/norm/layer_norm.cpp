// Layer norm and RMS norm.
#include "csrc/cuda/norm/layer_norm.h"

#include <ATen/OpMathType.h>

#include <array>
#include <limits>

#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/norm/normalize.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;

// The input as a matrix with a row for each run of normalised elements.
struct Matrix {
  Matrix(const at::Tensor& input, at::IntArrayRef shape, OptionalTensor weight, OptionalTensor bias)
      : statistics_sizes(input.sizes()) {
    std::tie(rows, columns) =
        at::native::_check_layer_norm_inputs(input, shape, OrUndefined(weight), OrUndefined(bias));
    std::fill(statistics_sizes.end() - std::ssize(shape), statistics_sizes.end(), 1);
  }

  static std::optional<mydev::Tensor> View(OptionalTensor tensor, const char* name, mydev::DimSpan sizes) {
    return IsPresent(tensor) ? Reshaped(tensor->contiguous(), name, sizes) : std::nullopt;
  }
  auto Whole(OptionalTensor tensor) const { return View(tensor, "input", {rows, columns}); }
  auto Row(OptionalTensor tensor) const { return View(tensor, "weight", {1, columns}); }
  auto Column(OptionalTensor tensor) const { return View(tensor, "mean and rstd", {rows, 1}); }

  int64_t rows = 0;
  int64_t columns = 0;
  at::DimVector statistics_sizes;
};

// `tensor` with the dtype of `other`, if there are both: the kernels take one type for the two.
at::Tensor Matching(OptionalTensor tensor, OptionalTensor other) {
  at::Tensor result = OrUndefined(tensor);
  const bool differ = result.defined() && IsPresent(other) && result.dtype() != other->dtype();
  return differ ? result.to(other->scalar_type()) : result;
}

TensorTriple Forward(const at::Tensor& input, at::IntArrayRef shape, OptionalTensor weight, OptionalTensor bias,
                     double eps, at::ScalarType statistics_type, bool centred) {
  const Matrix matrix(input, shape, weight, bias);
  const at::Tensor out = NewTensor(input.sizes(), input.scalar_type());
  const at::Tensor mean = NewTensorIf(centred, matrix.statistics_sizes, statistics_type);
  const at::Tensor rstd = NewTensor(matrix.statistics_sizes, statistics_type);
  Check(cuda::LayerNorm(*matrix.Whole(input), {matrix.Row(weight), matrix.Row(Matching(bias, weight))}, eps, Out(out),
                        OutIfDefined(mean), Out(rstd), OpStream()));
  return {out, mean, rstd};
}

TensorTriple LayerNorm(const at::Tensor& input, at::IntArrayRef shape, OptionalTensor weight, OptionalTensor bias,
                       double eps) {
  return Forward(input, shape, weight, bias, eps, StatisticsType(input, weight, bias), /*centred=*/true);
}

// RMS norm has an undefined `mean`.
TensorTriple LayerNormBackward(const at::Tensor& grad, const at::Tensor& input, at::IntArrayRef shape,
                               const at::Tensor& mean, const at::Tensor& rstd, OptionalTensor weight,
                               OptionalTensor bias, std::array<bool, 3> wanted) {
  const Matrix matrix(input, shape, weight, bias);
  CheckGradient(grad, input);
  const at::ScalarType type = at::native::first_type(OrUndefined(weight), OrUndefined(bias), input);
  const at::Tensor grad_input = NewTensorIf(wanted[0], input.sizes(), input.scalar_type());
  const at::Tensor grad_weight = NewTensorIf(wanted[1], shape, type);
  const at::Tensor grad_bias = NewTensorIf(wanted[2], shape, type);
  Check(cuda::LayerNormBackward(*matrix.Whole(grad), *matrix.Whole(input), matrix.Column(Matching(mean, rstd)),
                                *matrix.Column(rstd), matrix.Row(weight), OutIfDefined(grad_input),
                                {matrix.Row(grad_bias), matrix.Row(grad_weight)}, OpStream()));
  return {grad_input, grad_weight, grad_bias};
}

TensorPair RmsNorm(const at::Tensor& input, at::IntArrayRef shape, OptionalTensor weight, std::optional<double> eps) {
  RequireDType(input.scalar_type(), kFloats);
  const at::ScalarType type = at::toOpMathType(input.scalar_type());
  const double least =
      type == at::kDouble ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const auto [out, mean, rstd] = Forward(input, shape, weight, {}, eps.value_or(least), type, /*centred=*/false);
  return {out, rstd};
}

TensorPair RmsNormBackward(const at::Tensor& grad, const at::Tensor& input, at::IntArrayRef shape,
                           const at::Tensor& rstd, OptionalTensor weight, std::array<bool, 2> wanted) {
  const auto [grad_input, grad_weight, grad_bias] =
      LayerNormBackward(grad, input, shape, {}, rstd, weight, {}, {wanted[0], wanted[1], false});
  return {grad_input, grad_weight};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("native_layer_norm", &LayerNorm);
  table.Add("native_layer_norm_backward", &LayerNormBackward);
  table.Add("_fused_rms_norm", &RmsNorm);
  table.Add("_fused_rms_norm_backward", &RmsNormBackward);
}

}  // namespace torch_mydev
