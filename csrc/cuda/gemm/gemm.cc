#include "csrc/cuda/gemm/gemm.h"

#include <algorithm>
#include <cstring>

#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr int kSmallTile = 64;
constexpr int kLargeTile = 128;
constexpr int64_t kMaxSplits = 256;

// How a product is cut into blocks.
struct Tiling {
  int tile_rows;
  int tile_columns;
  int depth_step;  // Splits start at multiples of this.
  int64_t splits = 1;
  int64_t threads = 0;
  int64_t shared_bytes = 0;

  int64_t BlocksPerSplit(const GemmOutput& output) const {
    return output.batches() * CeilDiv(output.rows(), tile_rows) * CeilDiv(output.columns(), tile_columns);
  }
};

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
bool HasAlignedRuns(const GemmOutput& output, const device::Epilogue& epilogue) {
  const device::OutputAxis& columns = epilogue.columns;
  const auto whole = [](int64_t elements) { return elements % device::kOutputRun == 0; };
  return output.tensor.IsAligned(std::min(16, device::kOutputRun * output.tensor.element_size())) &&
         columns.strides[0] == 1 && whole(columns.linear ? output.columns() : columns.sizes[0].divisor) &&
         std::all_of(columns.strides + 1, std::end(columns.strides), whole) &&
         std::ranges::all_of(epilogue.rows.strides, whole) && (output.batches() == 1 || whole(epilogue.batch_stride));
}

device::GemmParams DescribeOutput(const GemmOutput& output, DType dtype) {
  const Tensor& out = output.tensor;
  const size_t first_column = 1 + output.row_dims;
  device::Epilogue epilogue = {
      .out = out.data(),
      .batch_stride = out.stride(0),
      .rows = DescribeAxis(out.sizes().subspan(1, output.row_dims), out.strides().subspan(1, output.row_dims)),
      .columns = DescribeAxis(out.sizes().subspan(first_column), out.strides().subspan(first_column)),
      .activation = output.activation,
      .wide = out.dtype() != dtype};
  std::memcpy(epilogue.alpha, Encode(output.alpha, SumType(dtype)).bytes.data(), sizeof(epilogue.alpha));
  std::memcpy(epilogue.beta, Encode(output.beta, SumType(dtype)).bytes.data(), sizeof(epilogue.beta));
  epilogue.aligned = HasAlignedRuns(output, epilogue);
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

absl::Status LaunchProduct(const Kernel& kernel, const Tiling& tiling, const Gemm& gemm, const GemmOutput& output,
                           Stream stream) {
  MYDEV_REQUIRE(std::max({output.rows(), output.columns(), gemm.depth, tiling.BlocksPerSplit(output)}) <= kMaxGemmSize,
                kUnimplemented, "a product with a dimension of more than ", kMaxGemmSize, " has no kernel");
  const int64_t depth_per_split = RoundUp(CeilDiv(gemm.depth, tiling.splits), tiling.depth_step);
  const int64_t splits = gemm.depth == 0 ? 1 : CeilDiv(gemm.depth, depth_per_split);
  const auto launch = [&](const GemmOutput& target) {
    device::GemmParams params = DescribeOutput(target, gemm.dtype);
    params.depth = static_cast<int32_t>(gemm.depth);
    params.depth_per_split = static_cast<int32_t>(depth_per_split);
    params.row_tiles = static_cast<int32_t>(CeilDiv(params.rows, tiling.tile_rows));
    params.column_tiles = static_cast<int32_t>(CeilDiv(params.columns, tiling.tile_columns));
    params.batches = static_cast<int32_t>(output.batches());
    return kernel.LaunchWith(stream, {{tiling.BlocksPerSplit(target)}, {tiling.threads}, tiling.shared_bytes},
                             {{&params, sizeof(params)}, gemm.a.params, gemm.b.params});
  };
  if (splits == 1) return launch(output);
  // Partial sums and a second kernel, not atomics: the result is the same every time.
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials, Empty({splits * output.batches(), output.rows(), output.columns()},
                                                      SumType(gemm.dtype), stream));
  MYDEV_RETURN_IF_ERROR(launch({partials}));
  return ReduceSplits(partials, gemm.dtype, output, stream);
}

// Large tiles load half as much for each multiplication, but waste more at the edges and give fewer blocks.
bool PrefersLargeTiles(const Gemm& gemm, const GemmOutput& output, int multiprocessors) {
  if (!gemm.tensor_cores && gemm.dtype != DType::kFloat32) return false;
  const int64_t large = Tiling{kLargeTile, kLargeTile}.BlocksPerSplit(output);
  const int64_t small = Tiling{kSmallTile, kSmallTile}.BlocksPerSplit(output);
  return large * 3 <= small && large * std::max<int64_t>(1, gemm.depth / 2048) >= multiprocessors;
}

// Four stages where two blocks of them still fit on a multiprocessor. Without cp.async, more than two gain nothing.
int PipelineStages(const DeviceProperties& card) {
  if (card.architecture() < 80) return 2;
  return card.max_shared_memory_per_block >= 2 * 4 * 2 * kLargeTile * device::kTileDepthBytes ? 4 : 3;
}

}  // namespace

DType SumType(DType dtype) { return IsInteger(dtype) && ElementSize(dtype) < 4 ? DType::kInt32 : ComputeType(dtype); }

bool HasTensorCores(DType dtype, bool allow_tf32, int device) {
  if (dtype == DType::kFloat16) return true;
  return (dtype == DType::kBFloat16 || dtype == DType::kInt8 || (dtype == DType::kFloat32 && allow_tf32)) &&
         GetEngine().properties(device).architecture() >= 80;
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

absl::Status RunTiledGemm(const Gemm& gemm, const GemmOutput& output, Stream stream) {
  const DeviceProperties& card = GetEngine().properties(stream.device);
  const int tile = PrefersLargeTiles(gemm, output, card.multiprocessors) ? kLargeTile : kSmallTile;
  const int sum_bytes = ElementSize(SumType(gemm.dtype));
  const int stages = gemm.tensor_cores ? PipelineStages(card) : 2;
  Tiling tiling = {tile, tile, device::kTileDepthBytes / (gemm.tensor_cores ? ElementSize(gemm.dtype) : sum_bytes)};
  tiling.threads = device::kGemmThreads;
  tiling.shared_bytes =
      std::max(stages * 2 * tile * device::kTileDepthBytes, tile / 2 * (tile + device::kStagingPadding) * sum_bytes);
  if (const int64_t blocks = tiling.BlocksPerSplit(output); blocks < card.multiprocessors) {
    const int64_t worthwhile = gemm.depth / (8 * tiling.depth_step);
    tiling.splits = std::clamp<int64_t>(std::min(2 * card.multiprocessors / blocks, worthwhile), 1, kMaxSplits);
  }
  const std::string loop =
      gemm.tensor_cores ? Instantiate("MmaLoop", gemm.dtype, tile, stages) : Instantiate("SimtLoop", gemm.dtype, tile);
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(gemm.file, "gemm", loop, Instantiate(gemm.a.type, gemm.dtype, gemm.a.direction),
                                   Instantiate(gemm.b.type, gemm.dtype, gemm.b.direction)));
  return LaunchProduct(kernel, tiling, gemm, output, stream);
}

absl::Status RunGemv(const Tensor& a, const Tensor& b, const GemmOutput& output, Stream stream) {
  const device::MatrixOperand left = DescribeMatrix(a, /*along_depth=*/true);
  const device::MatrixOperand right = DescribeMatrix(b, LiesAlongDepth(b));
  const int width = VectorWidth(a.dtype());
  Tiling tiling = right.along_depth ? Tiling{device::kGemvRows, device::kGemvColumns, 32 * width}
                                    : Tiling{device::kGemvRows, device::kGemvColumnLanes * width, 32};
  // Enough warps to hide the latency of memory. A block's own warps divide the depth more cheaply than splits do.
  const int64_t warps_wanted =
      CeilDiv(16 * GetEngine().properties(stream.device).multiprocessors, tiling.BlocksPerSplit(output));
  const int64_t steps = std::max<int64_t>(1, CeilDiv(a.size(2), tiling.depth_step));
  const int64_t warps = std::min({std::max<int64_t>(warps_wanted, 2), steps, int64_t{device::kGemvMaxWarps}});
  if (warps_wanted >= 4 * warps && steps >= 8 * warps) {
    tiling.splits = std::min({warps_wanted / warps, steps / (2 * warps), kMaxSplits});
  }
  tiling.threads = 32 * warps;
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel("gemv.cuh", "gemv", a.dtype(), DirectionName(right.along_depth)));
  return LaunchProduct(kernel, tiling,
                       {a.dtype(), false, a.size(2), MatrixSource(left, false), MatrixSource(right, false)}, output,
                       stream);
}

absl::Status ReduceSplits(const Tensor& partials, DType dtype, const GemmOutput& output, Stream stream) {
  constexpr int kThreads = 128;
  const int64_t outputs = output.tensor.numel();
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("gemm_epilogue.cuh", "gemm_reduce", dtype));
  return kernel.Launch(stream, {{CeilDiv(outputs, kThreads)}, {kThreads}}, DescribeOutput(output, dtype),
                       partials.data(), static_cast<int32_t>(partials.numel() / outputs));
}

}  // namespace mydev::cuda
