// Distances between rows, and the other ops of vector geometry.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linalg_cross_meta.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/renorm_meta.h>

#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/reduce/scan.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;

constexpr std::string_view kDistanceFile = "distance.cuh";

// [batch..., row of x1, row of x2, column]
at::DimVector PairSizes(const at::Tensor& x1, const at::Tensor& x2, double p) {
  TORCH_CHECK(x1.dim() >= 2, "cdist only supports at least 2D tensors, X1 got: ", x1.dim(), "D");
  TORCH_CHECK(x2.dim() >= 2, "cdist only supports at least 2D tensors, X2 got: ", x2.dim(), "D");
  TORCH_CHECK(x1.is_floating_point(), "cdist only supports floating-point dtypes, X1 got: ", x1.scalar_type());
  TORCH_CHECK(x2.scalar_type() == x1.scalar_type(), "expected scalar type ", x1.scalar_type(), " but found ",
              x2.scalar_type());
  TORCH_CHECK(x1.size(-1) == x2.size(-1), "X1 and X2 must have the same number of columns. X1: ", x1.size(-1),
              " X2: ", x2.size(-1));
  TORCH_CHECK(p >= 0, "cdist only supports non-negative p values");
  return at::infer_size_dimvector(x1.unsqueeze(-2).sizes(), x2.unsqueeze(-3).sizes());
}

at::Tensor Distances(const at::Tensor& x1, const at::Tensor& x2, double p, std::optional<int64_t> /*compute_mode*/) {
  const at::DimVector sizes = PairSizes(x1, x2, p);
  const at::Tensor firsts = x1.unsqueeze(-2).expand(sizes);
  const cuda::DimSet columns = DimsOf(firsts, -1);
  at::Tensor out = NewTensor(ResultSizes(firsts, columns, /*keepdim=*/false), x1.scalar_type());
  Check(
      cuda::Norm({In(firsts, kFloats), In(x2.unsqueeze(-3))}, columns, {p, /*take_root=*/true}, Out(out), OpStream()));
  return out;
}

at::Tensor DistancesBackward(const at::Tensor& grad, const at::Tensor& x1, const at::Tensor& x2, double p,
                             const at::Tensor& distances) {
  const at::DimVector sizes = PairSizes(x1, x2, p);
  const at::Tensor firsts = x1.unsqueeze(-2).expand(sizes);
  const cuda::DimSet others = DimsOf(firsts, -2);
  at::Tensor out = NewTensor(ResultSizes(firsts, others, /*keepdim=*/false), x1.scalar_type());
  const mydev::DType compute = ComputeType(DTypeOf(x1.scalar_type()));
  const mydev::device::NormParams params{p, /*take_root=*/true};
  Check(cuda::Reduce(
      {kDistanceFile, cuda::Instantiate("DistanceGradOp", compute), ElementSize(compute), cuda::ParamsOf(params)},
      {In(firsts, kFloats), In(x2.unsqueeze(-3)), In(grad.unsqueeze(-1).expand(sizes)),
       In(distances.unsqueeze(-1).expand(sizes))},
      others, {Out(out)}, OpStream()));
  return out;
}

at::Tensor AboveDiagonal(const at::Tensor& rows) {
  const at::Tensor numbers = at::arange(rows.size(0), rows.options().dtype(at::kLong));
  return numbers.unsqueeze(1).lt(numbers);
}

at::Tensor PairDistances(const at::Tensor& self, double p) {
  TORCH_CHECK(self.dim() == 2, "pdist only supports 2D tensors, got: ", self.dim(), "D");
  at::Tensor out = NewTensor({self.size(0) * (self.size(0) - 1) / 2}, self.scalar_type());
  Check(cuda::MaskedSelect(In(Distances(self, self, p, {})), In(AboveDiagonal(self)), Out(out), OpStream()));
  return out;
}

at::Tensor PairDistancesBackward(const at::Tensor& grad, const at::Tensor& self, double p,
                                 const at::Tensor& distances) {
  const at::Tensor above = AboveDiagonal(self);
  const auto as_square = [&](const at::Tensor& list) {
    const at::Tensor upper = list.new_zeros(above.sizes()).masked_scatter_(above, list);
    return upper.add(upper.t());
  };
  return DistancesBackward(as_square(grad), self, self, p, as_square(distances));
}

void Renorm(const Prepared& prepared, const at::Tensor& self, const at::Scalar& p, int64_t dim,
            const at::Scalar& max_norm) {
  // PyTorch's guard against dividing by zero.
  constexpr double kSlack = 1e-7;
  const cuda::DimSet dims = ~cuda::OneDim(WrapDim(self, dim));
  const at::Tensor norms =
      NewTensor(ResultSizes(self, dims, /*keepdim=*/true), c10::toRealValueType(at::toOpMathType(self.scalar_type())));
  Check(cuda::Norm({In(self, kFloats | kComplexes)}, dims, {p.toDouble(), /*take_root=*/true}, Out(norms), OpStream()));
  at::Tensor out = prepared.output();
  at::mul_out(out, self,
              norms.add(kSlack).reciprocal_().mul_(max_norm).masked_fill_(norms.gt(max_norm).logical_not_(), 1));
}

void CrossProduct(const Prepared& prepared, const at::Tensor& self, const at::Tensor& other, int64_t given_dim) {
  const at::Tensor& out = prepared.output();
  TORCH_CHECK(other.scalar_type() == self.scalar_type(), "Found dtype ", other.scalar_type(), " but expected ",
              self.scalar_type());
  at::assert_no_internal_overlap(out);
  at::assert_no_overlap(out, self);
  at::assert_no_overlap(out, other);
  const int dim = WrapDim(self, given_dim);
  const mydev::Tensor a = In(self, kIntegers | kFloats | kComplexes);
  const mydev::Tensor b = In(other);
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3;
    const int k = (i + 2) % 3;
    Check(cuda::Map({kDistanceFile, "difference_of_products"}, a.dtype(), Out(out).Select(dim, i),
                    {a.Select(dim, j), b.Select(dim, k), a.Select(dim, k), b.Select(dim, j)}, OpStream()));
  }
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("_cdist_forward", &Distances);
  table.Add("_cdist_backward", &DistancesBackward);
  table.Add("_pdist_forward", &PairDistances);
  table.Add("_pdist_backward", &PairDistancesBackward);
  AddStructured<at::meta::structured_renorm>(table, "renorm", "out", &Renorm);
  AddStructured<at::meta::structured_linalg_cross>(table, "linalg_cross", "out", &CrossProduct);
}

}  // namespace torch_mydev
