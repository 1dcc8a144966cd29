// What GEMMs and convolutions share: describing operands and outputs, choosing tiles, splitting the depth.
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
#include "csrc/runtime/engine.h"
#include "csrc/runtime/stream.h"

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

struct GemmShape {
  DType dtype;
  bool allow_tf32;
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// How a GEMM is cut into blocks.
struct GemmTiling {
  int tile_rows = 0;
  int tile_columns = 0;
  bool tensor_cores = false;
  int stages = 0;
  bool transposed = false;  // The operands change places, and the output is transposed.
  int64_t blocks = 0;       // Of each split.
  int64_t splits = 1;
  int64_t depth_per_split = 0;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
};

struct GemmSource {
  std::string_view type;  // "MatrixSource" or "ImageSource".
  std::string_view direction;
  KernelArgument params;  // Not owned.
};

struct GemmOperands {
  DType dtype;
  int64_t depth;
  GemmSource a;
  GemmSource b;
  std::string_view file = "gemm.cuh";  // Declares both sources.
};

DType SumType(DType dtype);
inline int VectorWidth(DType dtype) { return 16 / ElementSize(dtype); }
bool HasTensorCores(DType dtype, bool allow_tf32, const DeviceProperties& card);

// Whether `dim` is contiguous, and each stretch of it starts on a multiple of `width` elements.
bool HasAlignedVectors(const Tensor& tensor, int dim, int width);

// The tensor itself if that holds for 16-byte vectors, else a copy with padded strides. Beside a GEMM the copy is
// cheap, and it spares a slower kernel for each alignment.
absl::StatusOr<Tensor> WithAlignedVectors(const Tensor& tensor, int dim, Stream stream);

// Matrices are [batch, lines, depth].
bool LiesAlongDepth(const Tensor& matrix);
device::MatrixOperand DescribeMatrix(const Tensor& matrix, bool along_depth);
GemmSource MatrixSource(const device::MatrixOperand& operand, bool tensor_cores);

// Nothing if the shape is too large. Tiles are square, so the tiling also serves the transposed shape.
std::optional<GemmTiling> TileGemm(const GemmShape& shape, const DeviceProperties& card);
absl::Status LaunchGemm(const GemmOperands& operands, const GemmTiling& tiling, const GemmOutput& output,
                        Stream stream);

// For an `a` of a few lines. `along_depth` is how `b` lies.
std::optional<GemmTiling> TileGemv(const GemmShape& shape, bool along_depth, const DeviceProperties& card);
absl::Status LaunchGemv(const Tensor& a, const Tensor& b, const GemmTiling& tiling, const GemmOutput& output,
                        Stream stream);

// Sums `partials`, which is contiguous, over its first dimension, into the output of a GEMM of `dtype`.
absl::Status ReduceSplits(const Tensor& partials, DType dtype, const GemmOutput& output, Stream stream);

}  // namespace mydev::cuda
