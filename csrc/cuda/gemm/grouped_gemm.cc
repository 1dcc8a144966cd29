#include "csrc/cuda/gemm/grouped_gemm.h"

#include <algorithm>
#include <optional>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {

absl::Status GroupedGemm(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& ends, bool allow_tf32,
                         Stream stream) {
  if (a.rank() == 3) {
    return GroupedGemm(out.Transpose(0, 1), b.Transpose(0, 1), a.Transpose(1, 2), ends, allow_tf32, stream);
  }
  const int64_t groups = ends.numel();
  if (out.numel() == 0) return absl::OkStatus();
  if (groups == 0 || a.size(1) == 0) return Fill(out, int64_t{0}, stream);
  const bool divide_depth = b.rank() == 2;
  Tensor left = a.Unsqueeze(0);
  Tensor right = (divide_depth ? b.Unsqueeze(0) : b).Transpose(1, 2);
  const int64_t rows = left.size(1), columns = right.size(1), depth = left.size(2);

  // Tiles are chosen for groups of equal size.
  const int64_t filled = divide_depth ? groups : std::min(groups, rows);
  const GemmShape typical = {a.dtype(), allow_tf32,
                             filled,    divide_depth ? rows : CeilDiv(rows, filled),
                             columns,   divide_depth ? CeilDiv(depth, filled) : depth};
  std::optional<GemmTiling> tiling = TileGemm(typical, GetEngine().properties(stream.device));
  const int64_t spare_tiles = divide_depth ? 0 : filled;
  MYDEV_REQUIRE(tiling && std::max(depth, rows + spare_tiles * tiling->tile_rows) <= kMaxGemmSize, kInvalidArgument,
                "a grouped GEMM takes dimensions of at most ", kMaxGemmSize, ". Split it into smaller ones.");
  tiling->depth_per_split = depth;

  // A group may start anywhere, so vectors must not lie along the dimension that is divided.
  const bool tensor_cores = tiling->tensor_cores;
  MYDEV_ASSIGN_OR_RETURN(left, WithAlignedVectors(left, divide_depth ? 1 : 2, stream));
  if (divide_depth || tensor_cores) {
    MYDEV_ASSIGN_OR_RETURN(right, divide_depth ? WithAlignedVectors(right, 1, stream) : ForTensorCores(right, stream));
  }
  const device::MatrixOperand first = DescribeMatrix(left, /*along_depth=*/!divide_depth);
  const device::MatrixOperand second =
      divide_depth ? DescribeMatrix(right, /*along_depth=*/false) : DescribeForTiles(right, tensor_cores);
  const GemmOperands operands = {a.dtype(), depth, MatrixSource(first, tensor_cores),
                                 MatrixSource(second, tensor_cores), "grouped_gemm.cuh"};
  device::GemmParams params = DescribeGemm(operands, *tiling, {divide_depth ? out : out.Unsqueeze(0)});
  params.row_tiles += static_cast<int32_t>(spare_tiles);

  MYDEV_ASSIGN_OR_RETURN(const Tensor dense_ends, Contiguous(ends, stream));
  device::GemmGroups division = {static_cast<const int32_t*>(dense_ends.data()), static_cast<int32_t>(groups),
                                 divide_depth};
  MYDEV_ASSIGN_OR_RETURN(division.bad_end, GetErrorSink(stream, absl::StatusCode::kInvalidArgument,
                                                        "'offs' must rise from 0 to at most $1, but holds $0."));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetTiledKernel("grouped_gemm", operands, *tiling));
  const int64_t blocks = int64_t{params.batches} * params.row_tiles * params.column_tiles;
  return kernel.Launch(stream, {{blocks}, {tiling->threads}, tiling->shared_bytes}, params, first, second, division);
}

}  // namespace mydev::cuda
