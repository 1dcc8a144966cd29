// What matrix products and convolutions share: describing operands and outputs, choosing tiles, splitting the depth.
// The words are those of gemm_params.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/gemm/gemm_params.h"
#include "csrc/cuda/kernel.h"

namespace mydev::cuda {

// Positions are 32-bit, and loops look a little ahead.
inline constexpr int64_t kMaxGemmSize = (int64_t{1} << 31) - (1 << 20);

// tensor = activation(alpha * product + beta * addend).
struct GemmOutput {
  // [batch, rows..., columns...], with up to four dimensions of each. Its dtype is the operands' or their SumType.
  Tensor tensor;
  int row_dims = 1;
  std::optional<Tensor> addend;  // [batch, rows, columns], of the same dtype.
  Scalar alpha = int64_t{1};
  Scalar beta = int64_t{1};
  device::Activation activation = device::Activation::kNone;

  int64_t batches() const { return tensor.size(0); }
  int64_t rows() const { return Product(tensor.sizes().subspan(1, row_dims)); }
  int64_t columns() const { return Product(tensor.sizes().subspan(1 + row_dims)); }
};

struct GemmSource {
  std::string_view type;  // "MatrixSource" or "ImageSource".
  std::string_view direction;
  KernelArgument params;  // Not owned.
};

struct Gemm {
  DType dtype;
  bool tensor_cores;
  int64_t depth;
  GemmSource a;
  GemmSource b;
  std::string_view file = "gemm.cuh";  // Declares both sources.
};

DType SumType(DType dtype);
inline int VectorWidth(DType dtype) { return 16 / ElementSize(dtype); }
bool HasTensorCores(DType dtype, bool allow_tf32, int device);

// Whether `dim` is contiguous, and each stretch of it starts on a multiple of `width` elements.
bool HasAlignedVectors(const Tensor& tensor, int dim, int width);

// The tensor itself if that holds for 16-byte vectors, else a copy with padded strides. Beside a product the copy is
// cheap, and it spares a slower kernel for each alignment.
absl::StatusOr<Tensor> WithAlignedVectors(const Tensor& tensor, int dim, Stream stream);

// Matrices are [batch, lines, depth].
bool LiesAlongDepth(const Tensor& matrix);
device::MatrixOperand DescribeMatrix(const Tensor& matrix, bool along_depth);
GemmSource MatrixSource(const device::MatrixOperand& operand, bool tensor_cores);

absl::Status RunTiledGemm(const Gemm& gemm, const GemmOutput& output, Stream stream);

// For an `a` of a few lines.
absl::Status RunGemv(const Tensor& a, const Tensor& b, const GemmOutput& output, Stream stream);

// Sums `partials`, which is contiguous, over its first dimension, into the output of a product of `dtype`.
absl::Status ReduceSplits(const Tensor& partials, DType dtype, const GemmOutput& output, Stream stream);

}  // namespace mydev::cuda
