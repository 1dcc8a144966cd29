#include "csrc/cuda/gemm/gemm_blas.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>

#include "csrc/cuda/libraries/blas.h"
#include "csrc/cuda/libraries/blas_library.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"

namespace mydev::cuda {
namespace {

std::optional<lt::DataType> BlasType(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return lt::DataType::kFloat16;
    case DType::kBFloat16:
      return lt::DataType::kBFloat16;
    case DType::kFloat32:
      return lt::DataType::kFloat32;
    case DType::kFloat64:
      return lt::DataType::kFloat64;
    default:
      return std::nullopt;
  }
}

lt::Compute BlasCompute(DType dtype, bool tensor_cores) {
  if (dtype == DType::kFloat64) return lt::Compute::kFloat64;
  return dtype == DType::kFloat32 && tensor_cores ? lt::Compute::kTf32 : lt::Compute::kFloat32;
}

// Nothing unless each column is contiguous, and no two overlap.
std::optional<BlasMatrix> ColumnMajor(const Tensor& tensor, int row_dim, int column_dim, lt::Operation operation) {
  const int64_t rows = tensor.size(row_dim);
  const int64_t columns = tensor.size(column_dim);
  const int64_t leading = columns == 1 ? rows : tensor.stride(column_dim);
  const int64_t batch_stride = tensor.size(0) == 1 ? 0 : tensor.stride(0);
  if ((rows > 1 && tensor.stride(row_dim) != 1) || leading < rows || batch_stride < 0) return std::nullopt;
  if (std::max({leading, columns, tensor.size(0)}) > kMaxGemmSize) return std::nullopt;
  const uint64_t steps = static_cast<uint64_t>((leading | batch_stride) * tensor.element_size());
  const uint32_t alignment =
      1U << std::countr_zero(reinterpret_cast<uintptr_t>(tensor.data()) | steps | kBlasAlignment);
  return BlasMatrix{rows, columns, leading, batch_stride, operation, alignment};
}

std::optional<BlasMatrix> EitherMajor(const Tensor& tensor, int row_dim, int column_dim) {
  const std::optional<BlasMatrix> plain = ColumnMajor(tensor, row_dim, column_dim, lt::Operation::kPlain);
  return plain ? plain : ColumnMajor(tensor, column_dim, row_dim, lt::Operation::kTransposed);
}

// Whether the addend is one contiguous value for each index of `row_dim`, added as it is.
bool IsBias(const GemmOutput& output, int row_dim) {
  if (!output.addend) return false;
  const Tensor& addend = *output.addend;
  const auto repeats = [&](int dim) { return addend.size(dim) == 1 || addend.stride(dim) == 0; };
  return addend.stride(row_dim) == 1 && repeats(0) && repeats(3 - row_dim) && addend.IsAligned(kBlasAlignment) &&
         addend.data() != output.tensor.data() &&
         Encode(output.beta, DType::kFloat64).bytes == Encode(1.0, DType::kFloat64).bytes;
}

// D's rows are the output's contiguous dimension: usually its columns, which makes B^T A^T the GEMM.
std::optional<BlasProblem> DescribeForBlas(const GemmProblem& problem, const GemmTiling& tiling) {
  const auto& [a, b, output, allow_tf32] = problem;
  const int row_dim = tiling.transposed ? 2 : 1;
  const std::optional<lt::DataType> operand_type = BlasType(a.dtype());
  const std::optional<lt::DataType> result_type = BlasType(output.tensor.dtype());
  const std::optional<BlasMatrix> left = EitherMajor(tiling.transposed ? b : a, 1, 2);
  const std::optional<BlasMatrix> right = EitherMajor(tiling.transposed ? a : b, 2, 1);
  const std::optional<BlasMatrix> out = ColumnMajor(output.tensor, row_dim, 3 - row_dim, lt::Operation::kPlain);
  // Outer and dot products are a pass over memory, which our kernels do as well.
  if (!operand_type || !result_type || !left || !right || !out || a.size(2) <= 1 || out->rows == 1) return std::nullopt;
  return BlasProblem{*left,
                     *right,
                     *out,
                     output.batches(),
                     *operand_type,
                     *result_type,
                     BlasCompute(a.dtype(), tiling.tensor_cores),
                     IsBias(output, row_dim) ? lt::Epilogue::kBias : lt::Epilogue::kNone};
}

}  // namespace

std::optional<GemmTiling> PlanBlas(const GemmProblem& problem, const DeviceProperties& card) {
  // Its kernels count batches along a dimension of the grid that ends here.
  constexpr int64_t kMostBatches = 65535;
  if (!GetBlas() || problem.output.batches() > kMostBatches) return std::nullopt;
  const Tensor& out = problem.output.tensor;
  const GemmTiling tiling = {.tensor_cores = HasTensorCores(problem.a.dtype(), problem.allow_tf32, card),
                             .transposed = out.size(2) > 1 && out.stride(2) == 1};
  return DescribeForBlas(problem, tiling) ? std::optional(tiling) : std::nullopt;
}

absl::Status RunBlas(const GemmProblem& problem, const GemmTiling& tiling, Stream stream) {
  const auto& [a, b, output, allow_tf32] = problem;
  const Tensor& out = output.tensor;
  const BlasProblem described = *DescribeForBlas(problem, tiling);
  MYDEV_ASSIGN_OR_RETURN(const std::shared_ptr<BlasPlan> plan, FindBlasPlan(described, stream));
  if (!plan) return absl::UnavailableError("");

  const bool bias = described.epilogue == lt::Epilogue::kBias;
  const bool accumulates = output.addend && !bias;
  if (accumulates && output.addend->data() != out.data()) MYDEV_RETURN_IF_ERROR(Copy(out, *output.addend, stream));
  const DType sums = SumType(a.dtype());
  const BlasOperands operands = {Encode(output.alpha, sums),
                                 accumulates ? Encode(output.beta, sums) : ScalarBytes{},
                                 (tiling.transposed ? b : a).data(),
                                 (tiling.transposed ? a : b).data(),
                                 bias ? output.addend->data() : nullptr,
                                 out.data()};
  MYDEV_ASSIGN_OR_RETURN(const bool ran, RunBlasPlan(*plan, operands, stream));
  if (!ran) return absl::UnavailableError("");
  if (output.activation == device::Activation::kNone) return absl::OkStatus();
  // The library's GELU is the tanh approximation, and its ReLU is not promised to keep a NaN.
  const char* const activation = output.activation == device::Activation::kGelu ? "gelu" : "relu";
  return Map({"activation.cuh", activation}, out.dtype(), out, {out}, stream);
}

}  // namespace mydev::cuda
