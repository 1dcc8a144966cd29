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

// tensor = activation(alpha * row_scales * column_scales * product + beta * addend).
struct GemmOutput {
  // [batch, rows..., columns...], with up to four dimensions of each. Its dtype is the operands' or their SumType.
  Tensor tensor;
  int row_dims = 1;
  std::optional<Tensor> addend;  // [batch, rows, columns], of the same dtype.
  Scalar alpha = int64_t{1};
  Scalar beta = int64_t{1};
  device::Activation activation = device::Activation::kNone;
  // Vectors with a stride of 0 or 1, in the operands' dtype or float32. The first needs the second.
  std::optional<Tensor> row_scales;
  std::optional<Tensor> column_scales;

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
  std::string_view type;     // Such as "MatrixSource".
  std::string_view variant;  // Its template argument after the dtype: a direction, or a packed format.
  KernelArgument params;     // Not owned.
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

// An equal matrix whose vectors tensor cores can load.
absl::StatusOr<Tensor> ForTensorCores(const Tensor& matrix, Stream stream);
device::MatrixOperand DescribeForTiles(const Tensor& matrix, bool tensor_cores);

// Nothing if the shape is too large.
std::optional<GemmTiling> TileGemm(const GemmShape& shape, const DeviceProperties& card);
absl::Status LaunchGemm(const GemmOperands& operands, const GemmTiling& tiling, const GemmOutput& output,
                        Stream stream);

// The parts of that, for kernels like it. `name` takes a main loop and two sources.
absl::StatusOr<Kernel> GetTiledKernel(std::string_view name, const GemmOperands& operands, const GemmTiling& tiling);
device::GemmParams DescribeGemm(const GemmOperands& operands, const GemmTiling& tiling, const GemmOutput& output);
absl::Status LaunchSplits(const Kernel& kernel, const GemmOperands& operands, const GemmTiling& tiling,
                          const GemmOutput& output, Stream stream);

// Up to here, reading the wide operand once for each few rows beats filling a tile with zeros.
int64_t MaxGemvRows(DType dtype, bool allow_tf32, const DeviceProperties& card);
// For a GEMV whose blocks take `columns`, and whose warps take `step` of the depth at a time.
std::optional<GemmTiling> DivideGemv(const GemmShape& shape, int columns, int step, const DeviceProperties& card);
// For an `a` of a few lines. `along_depth` is how `b` lies.
std::optional<GemmTiling> TileGemv(const GemmShape& shape, bool along_depth, const DeviceProperties& card);
absl::Status LaunchGemv(const Tensor& a, const Tensor& b, const GemmTiling& tiling, const GemmOutput& output,
                        Stream stream);

// Sums `partials`, which is contiguous, over its first dimension, into the output of a GEMM of `dtype`.
absl::Status ReduceSplits(const Tensor& partials, DType dtype, const GemmOutput& output, Stream stream);

}  // namespace mydev::cuda
