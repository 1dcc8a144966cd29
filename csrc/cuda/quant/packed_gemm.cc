#include "csrc/cuda/quant/packed_gemm.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>
#include <vector>

#include "csrc/core/block_formats.h"
#include "csrc/cuda/candidates.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/quant/packed_params.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

struct Format {
  std::string_view name;
  std::string_view decoder;  // Of decoders.cuh.
  int block_elements;
  int block_bytes;
  int alignment;
  int interleaved_lines = 1;

  std::string KernelType() const {
    return Instantiate("PackedFormat", decoder, block_elements, block_bytes, alignment, interleaved_lines);
  }
  int64_t RowBytes(int64_t depth) const { return CeilDiv(depth, block_elements) * block_bytes * interleaved_lines; }
};

// Beside those of kBlockFormats, whose decoders have their names.
constexpr Format kFormats[] = {
    {"int8", "Unscaled<int8_t>", 8, 8, 8},
    {"float8_e4m3fn", "Unscaled<Float8E4M3>", 8, 8, 8},
    {"float8_e5m2", "Unscaled<Float8E5M2>", 8, 8, 8},
    {"float8_e4m3fnuz", "Unscaled<Float8E4M3Fnuz>", 8, 8, 8},
    {"float8_e5m2fnuz", "Unscaled<Float8E5M2Fnuz>", 8, 8, 8},
    {"4bit", "CodebookNibbles", kCodebookRun, kCodebookRun / 2, 4},
    {"int4_tiles_2", "Int4Tiles", 32, 16, 16, 8},
    {"int4_tiles_4", "Int4Tiles", 64, 32, 16, 8},
    {"int4_tiles_8", "Int4Tiles", 128, 64, 16, 8},
};

absl::StatusOr<Format> FindFormat(std::string_view name) {
  for (const auto& [gguf_name, elements, bytes] : kBlockFormats) {
    if (gguf_name == name) return Format{gguf_name, gguf_name, elements, bytes, std::gcd(bytes, 16)};
  }
  const Format* format = std::ranges::find(kFormats, name, &Format::name);
  MYDEV_REQUIRE(format != std::end(kFormats), kInvalidArgument, "no kernel decodes the format '", name, "'");
  return *format;
}

// The matrix itself if its rows are aligned and `row_bytes` long, else a copy that is padded with zeros.
absl::StatusOr<Tensor> WithAlignedRows(const Tensor& bytes, int64_t row_bytes, int alignment, Stream stream) {
  if (bytes.size(1) == row_bytes && HasAlignedVectors(bytes, 1, alignment)) return bytes;
  MYDEV_ASSIGN_OR_RETURN(Tensor copy, Empty({bytes.size(0), row_bytes}, DType::kUInt8, stream));
  if (bytes.size(1) != row_bytes) MYDEV_RETURN_IF_ERROR(Fill(copy, int64_t{0}, stream));
  MYDEV_RETURN_IF_ERROR(Copy(copy.Narrow(1, 0, bytes.size(1)), bytes.AsBits(), stream));
  return copy;
}

// `tensor` if it is contiguous, of this dtype and aligned, else such a copy.
absl::StatusOr<Tensor> DenseAndAligned(const Tensor& tensor, DType dtype, int alignment, Stream stream) {
  if (tensor.IsAligned(alignment)) return Contiguous(tensor, dtype, stream);
  MYDEV_ASSIGN_OR_RETURN(Tensor copy, Empty(tensor.sizes(), dtype, stream));
  MYDEV_RETURN_IF_ERROR(Copy(copy, tensor, stream));
  return copy;
}

absl::StatusOr<std::optional<Tensor>> ScalesFor(const std::optional<Tensor>& scales, int64_t count, DType dtype,
                                                Stream stream) {
  if (!scales) return std::nullopt;
  MYDEV_ASSIGN_OR_RETURN(const Tensor dense,
                         Contiguous(*scales, scales->dtype() == dtype ? dtype : DType::kFloat32, stream));
  return dense.Expand({count});
}

// Points the operand at the codebook, if there is one. The result keeps any contiguous copies alive.
absl::StatusOr<std::vector<Tensor>> AttachCodebook(const std::optional<Codebook>& codebook,
                                                   device::PackedOperand& operand, Stream stream) {
  if (!codebook) return std::vector<Tensor>();
  std::vector<Tensor> parts = {codebook->code, codebook->scales};
  if (const auto& nested = codebook->nested) parts.insert(parts.end(), {nested->indices, nested->code, nested->offset});
  for (Tensor& part : parts) {
    MYDEV_ASSIGN_OR_RETURN(part, Contiguous(part, part.dtype(), stream));
  }
  operand.group_shift = std::countr_zero(static_cast<uint64_t>(codebook->block_size));
  operand.code = static_cast<const float*>(parts[0].data());
  operand.scales = parts[1].data();
  if (codebook->nested) {
    operand.scale_indices = static_cast<const uint8_t*>(parts[2].data());
    operand.scale_code = static_cast<const float*>(parts[3].data());
    operand.scale_offset = static_cast<const float*>(parts[4].data());
  }
  return parts;
}

struct PackedProblem {
  Tensor input;  // [1, rows, depth]
  device::PackedOperand weights;
  std::string format;
  GemmOutput output;
  bool allow_tf32;

  GemmShape shape() const { return {input.dtype(), allow_tf32, 1, input.size(1), weights.lines, input.size(2)}; }
  GemmOperands operands(const device::MatrixOperand& left, bool tensor_cores) const {
    return {input.dtype(), input.size(2), MatrixSource(left, tensor_cores),
            GemmSource{"PackedSource", format, {&weights, sizeof(weights)}}, "packed_gemm.cuh"};
  }
};

std::optional<GemmTiling> PlanPackedGemv(const PackedProblem& problem, const DeviceProperties& card) {
  const GemmShape shape = problem.shape();
  if (shape.rows > MaxGemvRows(shape.dtype, shape.allow_tf32, card) && shape.depth > 0) return std::nullopt;
  std::optional<GemmTiling> tiling = DivideGemv(shape, device::kGemvColumns, device::kPackedStep, card);
  if (tiling) tiling->shared_bytes = tiling->threads / 32 * device::kStagedWarpBytes;
  return tiling;
}

absl::Status RunPackedGemv(const PackedProblem& problem, const GemmTiling& tiling, Stream stream) {
  const device::MatrixOperand left = DescribeMatrix(problem.input, /*along_depth=*/true);
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel("packed_gemv.cuh", "packed_gemv", problem.input.dtype(), problem.format));
  return LaunchSplits(kernel, problem.operands(left, /*tensor_cores=*/false), tiling, problem.output, stream);
}

std::optional<GemmTiling> PlanPackedTiles(const PackedProblem& problem, const DeviceProperties& card) {
  return problem.input.size(2) > 0 ? TileGemm(problem.shape(), card) : std::nullopt;
}

absl::Status RunPackedTiles(const PackedProblem& problem, const GemmTiling& tiling, Stream stream) {
  // One layout of the input, so one kernel for each format.
  MYDEV_ASSIGN_OR_RETURN(const Tensor input, WithAlignedVectors(problem.input, 2, stream));
  const device::MatrixOperand left = DescribeMatrix(input, /*along_depth=*/true);
  return LaunchGemm(problem.operands(left, tiling.tensor_cores), tiling, problem.output, stream);
}

constexpr Candidate<PackedProblem, GemmTiling> kPackedCandidates[] = {
    {"gemv", PlanPackedGemv, RunPackedGemv},
    {"tiled", PlanPackedTiles, RunPackedTiles},
};

}  // namespace

absl::Status PackedGemm(const Tensor& out, const Tensor& input, const PackedWeights& weights,
                        const PackedGemmOptions& options, Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Format format, FindFormat(weights.format));
  const DType dtype = input.dtype();
  const int64_t columns = out.size(1), depth = input.size(1), row_bytes = format.RowBytes(depth);
  // Only plain elements may end within a block.
  const int64_t stored_bytes = format.block_bytes == format.block_elements ? depth : row_bytes;
  MYDEV_REQUIRE(weights.bytes.size(0) * format.interleaved_lines == columns && weights.bytes.size(1) == stored_bytes,
                kInvalidArgument, "the weights have the wrong size for ", columns, " x ", depth, " in ", format.name);
  MYDEV_REQUIRE(columns <= kMaxGemmSize, kInvalidArgument, "a product takes at most ", kMaxGemmSize, " columns");

  MYDEV_ASSIGN_OR_RETURN(const Tensor bytes, WithAlignedRows(weights.bytes, row_bytes, format.alignment, stream));
  PackedProblem problem = {input.Unsqueeze(0),
                           {.data = static_cast<const uint8_t*>(bytes.data()),
                            .line_stride = bytes.stride(0),
                            .lines = static_cast<int32_t>(columns)},
                           format.KernelType(),
                           {out.Unsqueeze(0)},
                           options.allow_tf32};
  std::optional<Tensor> group_scales = weights.group_scales;
  if (group_scales && depth > 0) {
    MYDEV_ASSIGN_OR_RETURN(group_scales, DenseAndAligned(*group_scales, dtype, 2 * ElementSize(dtype), stream));
    problem.weights.scales = group_scales->data();
    problem.weights.group_shift = std::countr_zero(static_cast<uint64_t>(depth / group_scales->size(0)));
  }
  MYDEV_ASSIGN_OR_RETURN(const auto codebook, AttachCodebook(weights.codebook, problem.weights, stream));
  GemmOutput& output = problem.output;
  MYDEV_ASSIGN_OR_RETURN(output.row_scales, ScalesFor(options.row_scales, out.size(0), dtype, stream));
  MYDEV_ASSIGN_OR_RETURN(output.column_scales, ScalesFor(options.column_scales, columns, dtype, stream));
  if (options.bias) {
    MYDEV_ASSIGN_OR_RETURN(const Tensor bias, Contiguous(*options.bias, out.dtype(), stream));
    output.addend = bias.Expand(output.tensor.sizes());
  }
  const auto plans = PlansFrom(kPackedCandidates, problem, GetEngine().properties(stream.device));
  MYDEV_REQUIRE(!plans.empty(), kInvalidArgument, "a product takes dimensions of at most ", kMaxGemmSize);
  return plans.front().Run(stream);
}

absl::Status Dequantize(const Tensor& out, const PackedWeights& weights, Stream stream) {
  constexpr int64_t kThreads = 256;
  MYDEV_ASSIGN_OR_RETURN(const Format format, FindFormat(weights.format));
  const Tensor& blocks = weights.bytes;
  const int64_t elements = out.numel();
  MYDEV_REQUIRE(elements % format.block_elements == 0 && blocks.numel() == format.RowBytes(elements), kInvalidArgument,
                "the blocks have the wrong size for ", elements, " elements in ", format.name);
  MYDEV_ASSIGN_OR_RETURN(const Tensor dense, DenseAndAligned(blocks, DType::kUInt8, format.alignment, stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel("packed_format.cuh", "dequantize_blocks", out.dtype(), format.KernelType()));
  device::PackedOperand operand = {static_cast<const uint8_t*>(dense.data()), format.block_bytes};
  MYDEV_ASSIGN_OR_RETURN(const auto codebook, AttachCodebook(weights.codebook, operand, stream));
  return kernel.Launch(stream, {{CeilDiv(elements, kThreads * device::kPackedRun)}, {kThreads}}, operand, out.data(),
                       elements);
}

}  // namespace mydev::cuda
