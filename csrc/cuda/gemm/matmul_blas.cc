#include "csrc/cuda/gemm/matmul_blas.h"

#include <algorithm>
#include <bit>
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

lt::Compute BlasCompute(DType dtype, bool allow_tf32, int device) {
  if (dtype == DType::kFloat64) return lt::Compute::kFloat64;
  const bool tf32 = dtype == DType::kFloat32 && HasTensorCores(dtype, allow_tf32, device);
  return tf32 ? lt::Compute::kTf32 : lt::Compute::kFloat32;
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

}  // namespace

absl::StatusOr<bool> TryBlas(const Tensor& a, const Tensor& b, const GemmOutput& output, bool allow_tf32,
                             Stream stream) {
  // Its kernels count batches along a dimension of the grid that ends here.
  constexpr int64_t kMostBatches = 65535;
  if (!GetBlas() || output.batches() > kMostBatches) return false;
  const Tensor& out = output.tensor;
  const std::optional<lt::DataType> operand_type = BlasType(a.dtype());
  const std::optional<lt::DataType> result_type = BlasType(out.dtype());
  // D's rows are the output's contiguous dimension: usually its columns, which makes B^T A^T the product.
  const int row_dim = out.size(2) > 1 && out.stride(2) == 1 ? 2 : 1;
  const Tensor& left = row_dim == 2 ? b : a;
  const Tensor& right = row_dim == 2 ? a : b;
  const std::optional<BlasMatrix> stored_left = EitherMajor(left, 1, 2);
  const std::optional<BlasMatrix> stored_right = EitherMajor(right, 2, 1);
  const std::optional<BlasMatrix> stored_out = ColumnMajor(out, row_dim, 3 - row_dim, lt::Operation::kPlain);
  // Outer and dot products are a pass over memory, which our kernels do as well.
  if (!operand_type || !result_type || !stored_left || !stored_right || !stored_out || a.size(2) <= 1 ||
      stored_out->rows == 1)
    return false;

  const bool bias = IsBias(output, row_dim);
  const BlasProblem problem = {*stored_left,
                               *stored_right,
                               *stored_out,
                               output.batches(),
                               *operand_type,
                               *result_type,
                               BlasCompute(a.dtype(), allow_tf32, stream.device),
                               bias ? lt::Epilogue::kBias : lt::Epilogue::kNone};
  MYDEV_ASSIGN_OR_RETURN(const std::shared_ptr<BlasPlan> plan, FindBlasPlan(problem, stream));
  if (!plan) return false;

  const bool accumulates = output.addend && !bias;
  if (accumulates && output.addend->data() != out.data()) MYDEV_RETURN_IF_ERROR(Copy(out, *output.addend, stream));
  const DType sums = SumType(a.dtype());
  const BlasOperands operands = {Encode(output.alpha, sums),
                                 accumulates ? Encode(output.beta, sums) : ScalarBytes{},
                                 left.data(),
                                 right.data(),
                                 bias ? output.addend->data() : nullptr,
                                 out.data()};
  MYDEV_ASSIGN_OR_RETURN(const bool ran, RunBlasPlan(*plan, operands, stream));
  // The library's GELU is the tanh approximation, and its ReLU is not promised to keep a NaN.
  if (ran && output.activation != device::Activation::kNone) {
    const char* const activation = output.activation == device::Activation::kGelu ? "gelu" : "relu";
    MYDEV_RETURN_IF_ERROR(Map({"activation.cuh", activation}, out.dtype(), out, {out}, stream));
  }
  return ran;
}

}  // namespace mydev::cuda
