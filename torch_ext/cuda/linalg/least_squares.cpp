// ATen's own lstsq refuses every driver but "gels" off the CPU.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <ATen/ops/geqrf.h>
#include <ATen/ops/linalg_svd.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ormqr.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "torch_ext/cuda/linalg/matrices.h"

namespace torch_mydev {
namespace {

using at::Tensor;

// As in LAPACK, only an exact zero counts.
void CheckFullRank(const Tensor& r) {
  if (r.numel() == 0) return;
  const auto [found, first] = (r.diagonal(0, -2, -1) == 0).max(-1);
  at::_linalg_check_errors((found * (first + 1)).to(at::kInt).contiguous(), "torch.linalg.lstsq",
                           /*is_matrix=*/r.dim() == 2);
}

Tensor LeastSquaresByQr(const Tensor& a, const Tensor& b) {
  const int64_t m = a.size(-2), n = a.size(-1);
  const auto [factors, tau] = at::geqrf(m >= n ? a : a.mH());
  const Tensor r = factors.slice(-2, 0, std::min(m, n));
  CheckFullRank(r);
  const Tensor reflectors = factors.expand(BatchSizes(b, {-1, -1})), taus = tau.expand(BatchSizes(b, {-1}));
  if (m >= n) {
    Tensor x = at::ormqr(reflectors, taus, b, /*left=*/true, /*transpose=*/true).slice(-2, 0, n);
    SolveTriangularInPlace(r, /*upper=*/true, /*unit=*/false, x);
    return x;
  }
  const Tensor y = NewMatrices(b, n, b.size(-1)).zero_();
  SolveTriangularInPlace(r.mH(), /*upper=*/false, /*unit=*/false, y.slice(-2, 0, m).copy_(b));
  return at::ormqr(reflectors, taus, y);
}

Tensor BroadcastProduct(const Tensor& a, const Tensor& b) {
  return FullPrecisionProduct(a.expand(BatchSizes(b, {-1, -1})), b);
}

// The shortest solution, the rank and the singular values.
TensorTriple LeastSquaresBySvd(const Tensor& a, const Tensor& b, double rcond) {
  const auto [u, values, vh] = at::linalg_svd(a, /*full_matrices=*/false);
  const Tensor counts = values > values.slice(-1, 0, 1) * rcond;
  const Tensor weights = at::where(counts.unsqueeze(-1), BroadcastProduct(u.mH(), b) / values.unsqueeze(-1), 0);
  return {BroadcastProduct(vh.mH(), weights), counts.sum(-1), values};
}

// The right-hand sides, as matrices with the broadcast batch sizes.
Tensor CheckedSides(const Tensor& a, const Tensor& other) {
  TORCH_CHECK(a.dim() >= 2, "torch.linalg.lstsq: input must have at least 2 dimensions.");
  TORCH_CHECK(other.dim() >= 1, "torch.linalg.lstsq: other must have at least 1 dimension.");
  TORCH_CHECK(a.dtype() == other.dtype(),
              "torch.linalg.lstsq: Expected input and other to have the same dtype, but got input's dtype ",
              a.scalar_type(), " and other's dtype ", other.scalar_type());
  TORCH_CHECK(a.dim() == other.dim() || a.dim() == other.dim() + 1,
              "torch.linalg.lstsq: input.dim() must be greater or equal to other.dim() and (input.dim() - other.dim()) "
              "<= 1");
  const bool vectors = at::native::linalg_solve_is_vector_rhs(a, other);
  const Tensor b = vectors ? other.unsqueeze(-1) : other;
  TORCH_CHECK(a.size(-2) == b.size(-2), "torch.linalg.lstsq: input.size(-2) should match other.size(",
              vectors ? -1 : -2, ")");
  at::DimVector sizes = at::infer_size_dimvector(BatchSizes(a), BatchSizes(b));
  sizes.append({b.size(-2), b.size(-1)});
  return b.expand(sizes);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> LeastSquares(const Tensor& a, const Tensor& other,
                                                        std::optional<double> rcond,
                                                        std::optional<std::string_view> given_driver) {
  const Tensor b = CheckedSides(a, other);
  const std::string driver = absl::AsciiStrToLower(std::string(given_driver.value_or("gelsy")));
  const bool gives_values = driver == "gelsd" || driver == "gelss";
  TORCH_CHECK(gives_values || driver == "gels" || driver == "gelsy",
              "torch.linalg.lstsq: parameter `driver` should be one of (gels, gelsy, gelsd, gelss)");
  RequireDType(a.scalar_type(), kLapackTypes);
  const int64_t m = a.size(-2), n = a.size(-1);
  const at::ScalarType real = c10::toRealValueType(a.scalar_type());

  // With the strides of LAPACK's workspace.
  const Tensor x = NewMatrices(b, std::max(m, n), b.size(-1)).slice(-2, 0, n);
  Tensor residuals = NewTensor({0}, real), rank = NewTensor({0}, at::kLong), values = NewTensor({0}, real);
  if (driver == "gels") {
    x.copy_(LeastSquaresByQr(a, b));
  } else {
    const double epsilon = at::native::_get_epsilon(real), cutoff = rcond.value_or(epsilon * std::max(m, n));
    const auto [solution, found_rank, found_values] = LeastSquaresBySvd(a, b, cutoff < 0 ? epsilon : cutoff);
    x.copy_(solution);
    rank = found_rank;
    if (gives_values) values = found_values;
  }
  if (m > n && (driver == "gels" || (gives_values && (rank == n).all().item<bool>()))) {
    residuals = at::linalg_vector_norm(BroadcastProduct(a, x) - b, 2, -2).square().contiguous();
  }
  return {at::native::linalg_solve_is_vector_rhs(a, other) ? x.squeeze(-1) : x, residuals, rank, values};
}

}  // namespace

MYDEV_CUDA_OPS(table) { table.Add("linalg_lstsq", "out", &LeastSquares); }

}  // namespace torch_mydev
