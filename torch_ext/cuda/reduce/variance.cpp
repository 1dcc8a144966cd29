// Variances and vector norms.
#include <ATen/core/Tensor.h>
#include <ATen/ops/linalg_vector_norm_meta.h>
#include <ATen/ops/norm_meta.h>

#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using OptionalScalar = const std::optional<at::Scalar>&;
using OptionalType = std::optional<at::ScalarType>;

struct Spread {
  // Makes `out` unless it is given. Returns the mean, if it is wanted.
  at::Tensor operator()(const at::Tensor& self, at::OptionalIntArrayRef dim, OptionalScalar given_correction,
                        bool keepdim, at::Tensor& out, bool with_mean) const {
    TORCH_CHECK(self.is_floating_point() || self.is_complex(), with_mean ? name + "_mean" : "std and var",
                " only support floating point and complex dtypes");
    const cuda::DimSet dims = DimsOf(self, dim);
    const at::DimVector sizes = ResultSizes(self, dims, keepdim);
    const at::ScalarType real = c10::toRealValueType(self.scalar_type());
    if (!out.defined()) out = NewTensor(sizes, real);
    TORCH_CHECK(c10::canCast(real, out.scalar_type()), "result type ", real,
                " can't be cast to the desired output type ", out.scalar_type());
    PrepareOut(out, sizes, out.scalar_type());

    const mydev::Tensor input = In(self, kInexact);
    const double correction = given_correction.value_or(1).toDouble();
    if (static_cast<double>(cuda::ReducedCount(input.sizes(), dims)) <= correction) {
      TORCH_WARN(name, with_mean ? "_mean" : "",
                 "(): degrees of freedom is <= 0. Correction should be strictly less than the reduction factor (input "
                 "numel divided by output numel).");
    }
    at::Tensor mean = with_mean ? NewTensor(sizes, self.scalar_type()) : at::Tensor();
    Check(cuda::Variance(input, dims, correction, take_root, Out(out), OutIfDefined(mean), OpStream()));
    return mean;
  }

  std::string name;
  bool take_root;
};

void AddSpread(OpTable& table, const Spread& spread) {
  table.Add(spread.name + ".correction",
            [spread](const at::Tensor& self, at::OptionalIntArrayRef dim, OptionalScalar correction, bool keepdim) {
              at::Tensor out;
              spread(self, dim, correction, keepdim, out, /*with_mean=*/false);
              return out;
            });
  table.Add(spread.name + ".correction_out",
            [spread](const at::Tensor& self, at::OptionalIntArrayRef dim, OptionalScalar correction, bool keepdim,
                     at::Tensor& out) -> at::Tensor& {
              spread(self, dim, correction, keepdim, out, /*with_mean=*/false);
              return out;
            });
  table.Add(spread.name + "_mean.correction",
            [spread](const at::Tensor& self, at::OptionalIntArrayRef dim, OptionalScalar correction, bool keepdim) {
              at::Tensor out;
              const at::Tensor mean = spread(self, dim, correction, keepdim, out, /*with_mean=*/true);
              return TensorPair(out, mean);
            });
}

void Norm(const at::Tensor& self, OptionalScalar order, at::OptionalIntArrayRef dim, const at::Tensor& out) {
  RequireDType(out.scalar_type(), kFloats);
  const mydev::Tensor input = In(self);
  const cuda::DimSet dims = DimsOf(self, dim);
  double p = order.value_or(2).toDouble();
  // The norm of one number is its magnitude, even where its power overflows.
  if (p != 0 && cuda::ReducedCount(input.sizes(), dims) == 1) p = 1;
  Check(cuda::Norm({input}, dims, {p, /*take_root=*/true}, Out(out), OpStream()));
}

at::Tensor PowerSum(const at::Tensor& self, const at::Scalar& order, at::OptionalIntArrayRef dim, bool keepdim,
                    OptionalType type) {
  const cuda::DimSet dims = DimsOf(self, dim);
  at::Tensor out = NewTensor(ResultSizes(self, dims, keepdim), c10::toRealValueType(type.value_or(self.scalar_type())));
  RequireDType(out.scalar_type(), kFloats);
  Check(cuda::Norm({In(self)}, dims, {order.toDouble(), /*take_root=*/false}, Out(out), OpStream()));
  return out;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddSpread(table, {"var", /*take_root=*/false});
  AddSpread(table, {"std", /*take_root=*/true});

  const auto norm = [](const Prepared& prepared, const at::Tensor& self, const auto& order, auto dim, auto...) {
    Norm(self, order, dim, prepared.output());
  };
  AddStructured<structured_linalg_vector_norm>(table, "linalg_vector_norm", "out", norm);
  AddStructured<structured_norm_ScalarOpt_dim>(table, "norm.ScalarOpt_dim", "out", norm);
  AddStructured<structured_norm_ScalarOpt_dim_dtype>(table, "norm.ScalarOpt_dim_dtype", "dtype_out", norm);
  if (OpTable::Exists("linalg__powsum")) table.Add("linalg__powsum", &PowerSum);
}

}  // namespace torch_mydev
