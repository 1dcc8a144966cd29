#include "csrc/cuda/gemm/gemm_tiling.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr int kSmallTile = 64;
constexpr int kLargeTile = 128;
constexpr int64_t kMaxSplits = 256;

int64_t CountTiles(const GemmShape& shape, int tile_rows, int tile_columns) {
  return shape.batches * CeilDiv(shape.rows, tile_rows) * CeilDiv(shape.columns, tile_columns);
}

// Whether the edges waste at most a third more than with small tiles.
bool FitsEdges(const GemmShape& shape, int rows, int columns) {
  return 3 * CountTiles(shape, rows, columns) * (rows / kSmallTile) * (columns / kSmallTile) <=
         4 * CountTiles(shape, kSmallTile, kSmallTile);
}

// Larger tiles load less for each multiplication, but waste more at the edges and give fewer blocks. Oblong ones are
// for a side too short for a large tile, such as 64 channels.
bool SuitsTile(const GemmShape& shape, int rows, int columns, const DeviceProperties& card) {
  if (rows == kSmallTile && columns == kSmallTile) return true;
  return FitsEdges(shape, rows, columns) && (rows == columns || !FitsEdges(shape, kLargeTile, kLargeTile)) &&
         CountTiles(shape, rows, columns) * std::max<int64_t>(1, shape.depth / 2048) >= card.multiprocessors;
}

struct TileCandidate {
  bool tensor_cores;
  int rows;
  int columns;
  std::optional<DType> only_dtype;
};

// In order of preference. The last takes everything.
constexpr TileCandidate kTileCandidates[] = {
    {true, kLargeTile, kLargeTile},
    {true, kLargeTile, kSmallTile},
    {true, kSmallTile, kLargeTile},
    {true, kSmallTile, kSmallTile},
    {false, kLargeTile, kLargeTile, DType::kFloat32},
    {false, kLargeTile, kSmallTile, DType::kFloat32},
    {false, kSmallTile, kLargeTile, DType::kFloat32},
    {false, kSmallTile, kSmallTile},
};

// Shares the depth out in multiples of `step`, among at most `tiling.splits`. Nothing if positions would overflow.
std::optional<GemmTiling> SplitDepth(GemmTiling tiling, const GemmShape& shape, int step) {
  if (std::max({shape.rows, shape.columns, shape.depth, tiling.blocks}) > kMaxGemmSize) return std::nullopt;
  tiling.depth_per_split = RoundUp(CeilDiv(shape.depth, tiling.splits), step);
  tiling.splits = shape.depth == 0 ? 1 : CeilDiv(shape.depth, tiling.depth_per_split);
  return tiling;
}

std::string_view DirectionName(bool along_depth) { return along_depth ? "kAlongDepth" : "kAcrossLines"; }

device::OutputAxis DescribeAxis(DimSpan sizes, DimSpan strides) {
  if (sizes.size() == 1) return {.strides = {strides[0]}, .linear = true};
  const MergedLayout merged = *MergeDims(sizes, {strides}, DimOrder::kKeep);
  device::OutputAxis axis = {.linear = merged.sizes.size() == 1};
  std::ranges::copy(merged.strides[0], axis.strides);
  for (size_t dim = 0; dim < std::size(axis.sizes); ++dim) {
    axis.sizes[dim] = MakeDivider<int32_t>(dim < merged.sizes.size() ? merged.sizes[dim] : 1);
  }
  return axis;
}

// Whether every run of columns that starts at a multiple of its length is one aligned vector.
bool HasAlignedRuns(const GemmOutput& output, const device::Epilogue& epilogue, int run) {
  const device::OutputAxis& columns = epilogue.columns;
  const auto whole = [run](int64_t elements) { return elements % run == 0; };
  return output.tensor.IsAligned(std::min(16, run * output.tensor.element_size())) && columns.strides[0] == 1 &&
         whole(columns.linear ? output.columns() : columns.sizes[0].divisor) &&
         std::all_of(columns.strides + 1, std::end(columns.strides), whole) &&
         std::ranges::all_of(epilogue.rows.strides, whole) && (output.batches() == 1 || whole(epilogue.batch_stride));
}

device::EpilogueForm FormOf(const GemmOutput& output, const device::Epilogue& epilogue) {
  using enum device::EpilogueForm;
  const int width = VectorWidth(output.tensor.dtype());
  if (epilogue.wide || output.column_scales || output.activation != device::Activation::kNone ||
      !epilogue.rows.linear || epilogue.rows.strides[0] > kMaxGemmSize || !HasAlignedRuns(output, epilogue, width)) {
    return kAny;
  }
  const std::optional<Tensor>& addend = output.addend;
  if (!addend || addend->stride(1) == 0) return kPlain;
  return addend->stride(2) == 0 || HasAlignedVectors(*addend, 2, width) ? kAddsToRows : kAny;
}

device::OutputScales DescribeScales(const std::optional<Tensor>& scales) {
  if (!scales) return {};
  return {scales->data(), scales->stride(0) != 0 ? 1 : 0, scales->dtype() == DType::kFloat32};
}

device::GemmParams DescribeOutput(const GemmOutput& output, DType dtype) {
  const Tensor& out = output.tensor;
  const size_t first_column = 1 + output.row_dims;
  device::Epilogue epilogue = {
      .out = out.data(),
      .batch_stride = out.stride(0),
      .rows = DescribeAxis(out.sizes().subspan(1, output.row_dims), out.strides().subspan(1, output.row_dims)),
      .columns = DescribeAxis(out.sizes().subspan(first_column), out.strides().subspan(first_column)),
      .row_scales = DescribeScales(output.row_scales),
      .column_scales = DescribeScales(output.column_scales),
      .activation = output.activation,
      .wide = out.dtype() != dtype};
  std::memcpy(epilogue.alpha, Encode(output.alpha, SumType(dtype)).bytes.data(), sizeof(epilogue.alpha));
  std::memcpy(epilogue.beta, Encode(output.beta, SumType(dtype)).bytes.data(), sizeof(epilogue.beta));
  epilogue.aligned = HasAlignedRuns(output, epilogue, device::kOutputRun);
  epilogue.form = FormOf(output, epilogue);
  if (const std::optional<Tensor>& addend = output.addend) {
    epilogue.addend = addend->data();
    epilogue.addend_batch_stride = addend->stride(0);
    epilogue.addend_row_stride = addend->stride(1);
    epilogue.addend_column_stride = addend->stride(2);
    epilogue.addend_aligned = epilogue.aligned && HasAlignedVectors(*addend, 2, device::kOutputRun);
  }
  return {.rows = static_cast<int32_t>(output.rows()),
          .columns = static_cast<int32_t>(output.columns()),
          .batches = static_cast<int32_t>(output.batches()),
          .epilogue = epilogue};
}

// Four stages where two blocks of them still fit on a multiprocessor. Without cp.async, more than two gain nothing.
int PipelineStages(const DeviceProperties& card) {
  if (card.architecture() < 80) return 2;
  return card.max_shared_memory_per_block >= 2 * 4 * 2 * kLargeTile * device::kTileDepthBytes ? 4 : 3;
}

}  // namespace

DType SumType(DType dtype) { return IsInteger(dtype) && ElementSize(dtype) < 4 ? DType::kInt32 : ComputeType(dtype); }

bool HasTensorCores(DType dtype, bool allow_tf32, const DeviceProperties& card) {
  if (dtype == DType::kFloat16) return true;
  return (dtype == DType::kBFloat16 || dtype == DType::kInt8 || (dtype == DType::kFloat32 && allow_tf32)) &&
         card.architecture() >= 80;
}

bool HasAlignedVectors(const Tensor& tensor, int dim, int width) {
  for (int other = 0; other < tensor.rank(); ++other) {
    if (tensor.size(other) > 1 && (other == dim ? tensor.stride(dim) != 1 : tensor.stride(other) % width != 0))
      return false;
  }
  return tensor.IsAligned(std::min(16, width * tensor.element_size()));
}

absl::StatusOr<Tensor> WithAlignedVectors(const Tensor& tensor, int dim, Stream stream) {
  const int width = VectorWidth(tensor.dtype());
  if (HasAlignedVectors(tensor, dim, width)) return tensor;
  const int last = tensor.rank() - 1;
  // A broadcast batch is copied once.
  const Tensor source = tensor.Narrow(0, 0, tensor.stride(0) == 0 ? 1 : tensor.size(0)).Transpose(dim, last);
  Dims sizes(source.sizes().begin(), source.sizes().end());
  sizes[last] = RoundUp(sizes[last], width);
  MYDEV_ASSIGN_OR_RETURN(const Tensor padded, Empty(sizes, tensor.dtype(), stream));
  const Tensor copy = padded.Narrow(last, 0, source.size(last));
  MYDEV_RETURN_IF_ERROR(Copy(copy, source, stream));
  return copy.Transpose(dim, last).Expand(tensor.sizes());
}

bool LiesAlongDepth(const Tensor& matrix) {
  if (matrix.size(1) == 1) return true;
  if (matrix.size(2) == 1 || matrix.stride(2) == 0) return matrix.stride(1) != 1;
  return matrix.stride(2) <= matrix.stride(1) || (matrix.stride(1) == 0 && matrix.stride(2) == 1);
}

device::MatrixOperand DescribeMatrix(const Tensor& matrix, bool along_depth) {
  const bool aligned = HasAlignedVectors(matrix, along_depth ? 2 : 1, VectorWidth(matrix.dtype()));
  // A dimension of one element may have any stride. Addresses past its end are never read, but must stay aligned.
  const auto stride = [&](int dim) { return matrix.size(dim) > 1 ? matrix.stride(dim) : 0; };
  return {matrix.data(), stride(0), stride(1), stride(2), static_cast<int32_t>(matrix.size(1)), along_depth, aligned};
}

GemmSource MatrixSource(const device::MatrixOperand& operand, bool tensor_cores) {
  // The SIMT loop transposes as it stores its tiles, so one kernel serves every layout.
  return {
      "MatrixSource", tensor_cores ? DirectionName(operand.along_depth) : "kEitherWay", {&operand, sizeof(operand)}};
}

absl::StatusOr<Tensor> ForTensorCores(const Tensor& matrix, Stream stream) {
  // ldmatrix cannot transpose single bytes.
  return WithAlignedVectors(matrix, matrix.element_size() == 1 || LiesAlongDepth(matrix) ? 2 : 1, stream);
}

device::MatrixOperand DescribeForTiles(const Tensor& matrix, bool tensor_cores) {
  return DescribeMatrix(
      matrix, tensor_cores ? HasAlignedVectors(matrix, 2, VectorWidth(matrix.dtype())) : LiesAlongDepth(matrix));
}

std::optional<GemmTiling> TileGemm(const GemmShape& shape, const DeviceProperties& card) {
  const TileCandidate& chosen = *std::ranges::find_if(kTileCandidates, [&](const TileCandidate& row) {
    return (!row.tensor_cores || HasTensorCores(shape.dtype, shape.allow_tf32, card)) &&
           row.only_dtype.value_or(shape.dtype) == shape.dtype && SuitsTile(shape, row.rows, row.columns, card);
  });
  const int rows = chosen.rows, columns = chosen.columns;
  const int sum_bytes = ElementSize(SumType(shape.dtype));
  const int step = device::kTileDepthBytes / (chosen.tensor_cores ? ElementSize(shape.dtype) : sum_bytes);
  GemmTiling tiling = {rows, columns, chosen.tensor_cores, chosen.tensor_cores ? PipelineStages(card) : 2};
  tiling.blocks = CountTiles(shape, rows, columns);
  tiling.threads = device::kGemmThreads;
  tiling.shared_bytes = std::max(tiling.stages * (rows + columns) * device::kTileDepthBytes,
                                 rows / 2 * (columns + device::kStagingPadding) * sum_bytes);
  if (tiling.blocks < card.multiprocessors) {
    const int64_t worthwhile = shape.depth / (8 * step);
    tiling.splits = std::clamp<int64_t>(std::min(2 * card.multiprocessors / tiling.blocks, worthwhile), 1, kMaxSplits);
  }
  return SplitDepth(tiling, shape, step);
}

absl::StatusOr<Kernel> GetTiledKernel(std::string_view name, const GemmOperands& operands, const GemmTiling& tiling) {
  const auto& [dtype, depth, a, b, file] = operands;
  const std::string loop = tiling.tensor_cores
                               ? Instantiate("MmaLoop", dtype, tiling.tile_rows, tiling.tile_columns, tiling.stages)
                               : Instantiate("SimtLoop", dtype, tiling.tile_rows, tiling.tile_columns);
  return GetKernel(file, name, loop, Instantiate(a.type, dtype, a.variant), Instantiate(b.type, dtype, b.variant));
}

device::GemmParams DescribeGemm(const GemmOperands& operands, const GemmTiling& tiling, const GemmOutput& output) {
  device::GemmParams params = DescribeOutput(output, operands.dtype);
  params.depth = static_cast<int32_t>(operands.depth);
  params.depth_per_split = static_cast<int32_t>(tiling.depth_per_split);
  params.row_tiles = static_cast<int32_t>(CeilDiv(params.rows, tiling.tile_rows));
  params.column_tiles = static_cast<int32_t>(CeilDiv(params.columns, tiling.tile_columns));
  return params;
}

absl::Status LaunchSplits(const Kernel& kernel, const GemmOperands& operands, const GemmTiling& tiling,
                          const GemmOutput& output, Stream stream) {
  const auto launch = [&](const GemmOutput& target) {
    device::GemmParams params = DescribeGemm(operands, tiling, target);
    params.batches = static_cast<int32_t>(output.batches());
    return kernel.LaunchWith(stream, {{tiling.blocks * tiling.splits}, {tiling.threads}, tiling.shared_bytes},
                             {{&params, sizeof(params)}, operands.a.params, operands.b.params});
  };
  if (tiling.splits == 1) return launch(output);
  // Partial sums and a second kernel, not atomics: the result is the same every time.
  MYDEV_ASSIGN_OR_RETURN(
      const Tensor partials,
      Empty({tiling.splits * output.batches(), output.rows(), output.columns()}, SumType(operands.dtype), stream));
  MYDEV_RETURN_IF_ERROR(launch({partials}));
  return ReduceSplits(partials, operands.dtype, output, stream);
}

absl::Status LaunchGemm(const GemmOperands& operands, const GemmTiling& tiling, const GemmOutput& output,
                        Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetTiledKernel("gemm", operands, tiling));
  return LaunchSplits(kernel, operands, tiling, output, stream);
}

int64_t MaxGemvRows(DType dtype, bool allow_tf32, const DeviceProperties& card) {
  return HasTensorCores(dtype, allow_tf32, card) ? 8 : 16;
}

std::optional<GemmTiling> DivideGemv(const GemmShape& shape, int columns, int step, const DeviceProperties& card) {
  GemmTiling tiling = {device::kGemvRows, columns};
  tiling.blocks = CountTiles(shape, tiling.tile_rows, tiling.tile_columns);
  // Enough warps to hide the latency of memory. A block's own warps divide the depth more cheaply than splits do.
  const int64_t warps_wanted = CeilDiv(16 * card.multiprocessors, tiling.blocks);
  const int64_t steps = std::max<int64_t>(1, CeilDiv(shape.depth, step));
  const int64_t warps = std::min({std::max<int64_t>(warps_wanted, 2), steps, int64_t{device::kGemvMaxWarps}});
  if (warps_wanted >= 4 * warps && steps >= 8 * warps) {
    tiling.splits = std::min({warps_wanted / warps, steps / (2 * warps), kMaxSplits});
  }
  tiling.threads = 32 * warps;
  return SplitDepth(tiling, shape, step);
}

std::optional<GemmTiling> TileGemv(const GemmShape& shape, bool along_depth, const DeviceProperties& card) {
  const int width = VectorWidth(shape.dtype);
  return along_depth ? DivideGemv(shape, device::kGemvColumns, 32 * width, card)
                     : DivideGemv(shape, device::kGemvColumnLanes * width, 32, card);
}

absl::Status LaunchGemv(const Tensor& a, const Tensor& b, const GemmTiling& tiling, const GemmOutput& output,
                        Stream stream) {
  const device::MatrixOperand left = DescribeMatrix(a, /*along_depth=*/true);
  const device::MatrixOperand right = DescribeMatrix(b, LiesAlongDepth(b));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel("gemv.cuh", "gemv", a.dtype(), DirectionName(right.along_depth)));
  return LaunchSplits(kernel, {a.dtype(), a.size(2), MatrixSource(left, false), MatrixSource(right, false)}, tiling,
                      output, stream);
}

absl::Status ReduceSplits(const Tensor& partials, DType dtype, const GemmOutput& output, Stream stream) {
  constexpr int kThreads = 128;
  const int64_t outputs = output.tensor.numel();
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("gemm_epilogue.cuh", "gemm_reduce", dtype));
  return kernel.Launch(stream, {{CeilDiv(outputs, kThreads)}, {kThreads}}, DescribeOutput(output, dtype),
                       partials.data(), static_cast<int32_t>(partials.numel() / outputs));
}

}  // namespace mydev::cuda
