// ATen's own matrix_exp leaves its coefficients on the CPU for any device but CUDA.
#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include <array>
#include <cmath>

#include "torch_ext/cuda/linalg/matrices.h"

namespace torch_mydev {
namespace {

using at::Tensor;

// The Taylor series, to the precision of the dtype if the norm is at most 2. It is Horner's rule in the fourth power.
Tensor ExpOfSmall(const Tensor& a) {
  const int terms = c10::toRealValueType(a.scalar_type()) == at::kFloat ? 16 : 24;
  const auto coefficient = [](int degree) { return 1 / std::tgamma(degree + 1); };
  std::array<Tensor, 4> powers = {a};
  for (int i = 1; i < 4; ++i) powers[i] = FullPrecisionProduct(powers[i - 1], a);
  Tensor sum;
  for (int degree = terms - 4; degree >= 0; degree -= 4) {
    sum = sum.defined() ? FullPrecisionProduct(sum, powers[3]) : powers[3] * coefficient(terms);
    for (int i = 3; i > 0; --i) sum.add_(powers[i - 1], coefficient(degree + i));
    sum.diagonal(0, -2, -1).add_(coefficient(degree));
  }
  return sum;
}

// Scaling and squaring. As on CUDA, the number of squarings is read back.
Tensor MatrixExp(const Tensor& self) {
  at::native::squareCheckInputs(self, "linalg.matrix_exp");
  at::native::checkFloatingOrComplex(self, "linalg.matrix_exp");
  if (self.size(-1) <= 1 || self.numel() == 0) return self.exp();
  const Tensor a = self.to(c10::promoteTypes(self.scalar_type(), at::kFloat)).contiguous();
  const Tensor norm = a.abs().sum(-2, /*keepdim=*/true).amax(-1, /*keepdim=*/true);
  const Tensor squarings = (norm.log2().ceil() - 1).clamp_min(0).nan_to_num(/*nan=*/0, /*posinf=*/0);
  Tensor result = ExpOfSmall(a * at::where(norm.isfinite(), (-squarings).exp2(), NAN));
  for (int64_t i = 0, most = squarings.max().item<int64_t>(); i < most; ++i) {
    result = at::where(squarings > i, FullPrecisionProduct(result, result), result);
  }
  return result.to(self.scalar_type());
}

// result[i] is the sum over j of coefficients[i, j] input[j].
Tensor LinearCombination(const Tensor& input, const Tensor& coefficients) {
  TORCH_CHECK(input.dim() > 0 && input.numel() > 0, "Empty tensor not supported");
  TORCH_CHECK(coefficients.dim() == 2 && coefficients.size(1) == input.size(0),
              "_compute_linear_combination(): coefficients must be a matrix with ", input.size(0),
              " columns, but has shape ", coefficients.sizes());
  RequireDType(input.scalar_type(), kNonBoolReals | kComplexes);
  at::DimVector sizes(input.sizes());
  sizes[0] = coefficients.size(0);
  return FullPrecisionProduct(coefficients.to(input.scalar_type()), input.reshape({input.size(0), -1})).view(sizes);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("linalg_matrix_exp", &MatrixExp);
  table.Add("_compute_linear_combination", &LinearCombination);
  // ATen's adds to what `out` holds.
  table.Add("_compute_linear_combination.out",
            [](const Tensor& input, const Tensor& coefficients, Tensor& out) -> Tensor& {
              out.add_(LinearCombination(input, coefficients));
              return out;
            });
}

}  // namespace torch_mydev
