#include "csrc/cuda/gemm/matmul.h"

#include <utility>
#include <variant>

#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/gemm/matmul_blas.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

// Up to here, reading the wide operand once for each few rows beats filling a tile with zeros.
constexpr int64_t kMaxGemvRows = 16;
constexpr int64_t kMaxGemvRowsBesideTensorCores = 8;

bool IsZero(const Scalar& value) {
  return std::visit([](auto number) { return number == decltype(number){}; }, value);
}

Tensor AsBatch(const Tensor& matrices) { return matrices.rank() == 2 ? matrices.Unsqueeze(0) : matrices; }

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto end = [](const Tensor& t) { return static_cast<char*>(t.data()) + t.Extent() * t.element_size(); };
  return a.buffer() == b.buffer() && b.numel() > 0 && a.data() < end(b) && b.data() < end(a);
}

absl::StatusOr<Tensor> ForTensorCores(const Tensor& matrix, Stream stream) {
  // ldmatrix cannot transpose single bytes.
  return WithAlignedVectors(matrix, matrix.element_size() == 1 || LiesAlongDepth(matrix) ? 2 : 1, stream);
}

// Both operands are [batch, lines, depth].
absl::Status Multiply(Tensor a, Tensor b, GemmOutput output, bool allow_tf32, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const bool done, TryBlas(a, b, output, allow_tf32, stream));
  if (done) return absl::OkStatus();
  const bool tensor_cores = HasTensorCores(a.dtype(), allow_tf32, stream.device);
  const bool thin = std::min(a.size(1), b.size(1)) <= (tensor_cores ? kMaxGemvRowsBesideTensorCores : kMaxGemvRows);
  // The transposed problem has the same answer. A GEMV wants its thin side first, a GEMM its columns contiguous.
  if (thin ? b.size(1) < a.size(1) : output.tensor.stride(1) < output.tensor.stride(2)) {
    std::swap(a, b);
    output.tensor = output.tensor.Transpose(1, 2);
    if (output.addend) output.addend = output.addend->Transpose(1, 2);
  }
  if (thin || a.size(2) == 0) return RunGemv(a, b, output, stream);
  if (tensor_cores) {
    MYDEV_ASSIGN_OR_RETURN(a, ForTensorCores(a, stream));
    MYDEV_ASSIGN_OR_RETURN(b, ForTensorCores(b, stream));
  }
  const auto describe = [&](const Tensor& matrix) {
    if (!tensor_cores) return DescribeMatrix(matrix, LiesAlongDepth(matrix));
    return DescribeMatrix(matrix, HasAlignedVectors(matrix, 2, VectorWidth(matrix.dtype())));
  };
  const device::MatrixOperand left = describe(a);
  const device::MatrixOperand right = describe(b);
  return RunTiledGemm(
      {a.dtype(), tensor_cores, a.size(2), MatrixSource(left, tensor_cores), MatrixSource(right, tensor_cores)}, output,
      stream);
}

}  // namespace

absl::Status Matmul(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options, Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  MYDEV_REQUIRE(a.dtype() == b.dtype() && (out.dtype() == a.dtype() || out.dtype() == SumType(a.dtype())),
                kInvalidArgument, "cannot multiply ", Name(a.dtype()), " by ", Name(b.dtype()), " into ",
                Name(out.dtype()));
  GemmOutput output = {AsBatch(out), 1, std::nullopt, options.alpha, options.beta, options.activation};
  // Blocks write while others still read. An addend that is the output itself is safe: a thread reads what it writes.
  bool clobbers_input = Overlap(out, a) || Overlap(out, b);
  if (options.addend && !IsZero(options.beta)) {
    Tensor addend = *options.addend;
    if (addend.dtype() != out.dtype()) {
      MYDEV_ASSIGN_OR_RETURN(addend, Contiguous(addend, out.dtype(), stream));
    }
    addend = addend.Expand(out.sizes());
    clobbers_input |= Overlap(out, addend) && (addend.data() != out.data() || addend.strides() != out.strides());
    output.addend = AsBatch(addend);
  }
  // As in BLAS, a zero factor means that its operands are not read, NaN or not.
  const int64_t depth = IsZero(options.alpha) ? 0 : a.sizes().back();
  if (depth == 0) output.alpha = int64_t{1};
  if (clobbers_input) {
    MYDEV_ASSIGN_OR_RETURN(output.tensor, Empty(output.tensor.sizes(), out.dtype(), stream));
  }
  MYDEV_RETURN_IF_ERROR(Multiply(AsBatch(a).Narrow(2, 0, depth), AsBatch(b).Transpose(1, 2).Narrow(2, 0, depth), output,
                                 options.allow_tf32, stream));
  return clobbers_input ? Copy(AsBatch(out), output.tensor, stream) : absl::OkStatus();
}

}  // namespace mydev::cuda
