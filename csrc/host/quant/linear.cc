#include "csrc/host/quant/linear.h"

#include <algorithm>
#include <span>

#include "csrc/host/gemm/kernels.h"
#include "csrc/host/gemm/packed_gemm.h"
#include "csrc/host/gemm/packing.h"
#include "csrc/host/pointwise/kernels.h"
#include "csrc/host/quant/loops.h"

namespace mydev::host {
namespace {

// Up to here, decoding the weights again for each few rows is faster than packing them.
constexpr int64_t kMaxIntegerGemvRows = 8;
constexpr int64_t kMaxFloatGemvRows = 20;
constexpr int64_t kQuantProductsPerThread = 1 << 16;

// The integer GEMM packs a block of this size, which stays in the second-level cache.
constexpr int64_t kBlockWords = 512;
constexpr int64_t kBlockGroups = kBlockWords / 4;
constexpr int64_t kBlockColumns = kMaxPanelWidth;
constexpr int64_t kUnpackedRowSize = kBlockWords + 2 * kBlockGroups + kFloatsPerLine;
// Bounds the working space, and what is read again for each block.
constexpr int64_t kMaxQuantizedRows = 128 * int64_t{kTileRows};
// A thread has a block, the rows that are about to be transposed into it, and the block's sums.
constexpr int64_t kBlockSumsAt = (kBlockColumns + kFloatsPerLine) * kUnpackedRowSize;
constexpr int64_t kIntegerScratch = kBlockSumsAt + kMaxQuantizedRows * kBlockColumns;

// Rows of another type pass through this many floats at a time, which are whole steps of any format.
constexpr int64_t kStagedFloats = 2048;

void QuantizeRow(const InstructionSet& isa, const QuantLinear& linear, int64_t row, const Activations& out) {
  const QuantKernels& kernels = *linear.kernels;
  const int64_t depth = linear.weights.depth;
  alignas(kCacheLine) float staged[kStagedFloats];
  for (int64_t k = 0; k < depth; k += kStagedFloats) {
    const int64_t count = std::min(kStagedFloats, depth - k);
    const int64_t group = k / kernels.group_size;
    const void* x = (linear.x + (row * depth + k)).data;
    const bool direct = linear.x.dtype == DType::kFloat32;
    if (!direct) isa.For(linear.x.dtype).pointwise->widen(x, staged, count);
    kernels.quantize(direct ? static_cast<const float*>(x) : staged, count / kernels.group_size,
                     out.At(row, group, group * kernels.group_words));
  }
}

// Rounds sums[rows.size(), columns.size()] into that part of the result.
void WriteSums(const InstructionSet& isa, const QuantLinear& linear, Range rows, Range columns, const float* sums,
               int64_t stride) {
  const auto narrow = isa.For(linear.out.dtype).pointwise->narrow;
  for (int64_t row = rows.begin; row < rows.end; ++row, sums += stride) {
    narrow(sums, (linear.out + (row * linear.weights.columns + columns.begin)).data, columns.size());
  }
}

struct Workspace {
  Activations x;
  float* rest;
};

// Puts x in the form that the format's loops read, with rows of zeros up to `padded_rows`.
absl::StatusOr<Workspace> PrepareActivations(const Processor& processor, const QuantLinear& linear, int64_t padded_rows,
                                             int64_t spare) {
  const QuantKernels& kernels = *linear.kernels;
  const int64_t depth = linear.weights.depth;
  const int64_t groups = kernels.quantize ? depth / kernels.group_size : 0;
  const int64_t words = RoundUp(kernels.quantize ? groups * kernels.group_words : depth, kChunk);
  const int64_t side = RoundUp(groups, kStepGroups);
  // An odd number of cache lines spreads a tile's rows over the cache's sets.
  const int64_t stride = (CeilDiv(words + 3 * side, kFloatsPerLine) | 1) * kFloatsPerLine;
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(padded_rows * stride + spare));
  float* scales = scratch + words;
  const Activations x = {stride, scratch, scales, scales + side, reinterpret_cast<int32_t*>(scales + 2 * side)};
  processor.ForEachShare(linear.rows, depth, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (kernels.quantize) {
        QuantizeRow(*processor.isa, linear, row, x);
      } else {
        processor.isa->For(linear.x.dtype).pointwise->widen((linear.x + row * depth).data, x.At(row).words, depth);
        std::fill(x.At(row).words + depth, x.At(row).words + words, 0.0F);
      }
    }
  });
  std::fill(scratch + linear.rows * stride, scratch + padded_rows * stride, 0.0F);
  return Workspace{x, scratch + padded_rows * stride};
}

int PartsOf(const Processor& processor, const QuantLinear& linear) {
  return processor.PartsFor(linear.rows * linear.weights.columns * linear.weights.depth, kQuantProductsPerThread);
}

absl::Status MultiplyFewRows(const Processor& processor, const QuantLinear& linear) {
  MYDEV_ASSIGN_OR_RETURN(const Workspace space,
                         PrepareActivations(processor, linear, linear.rows, linear.rows * linear.weights.columns));
  const int parts = PartsOf(processor, linear);
  processor.run(parts, [&](int part) {
    const Range columns = Share(linear.weights.columns, part, parts, kFloatsPerLine);
    linear.kernels->gemv(
        {space.x, static_cast<int>(linear.rows), &linear.weights, columns.begin, columns.end, linear.bias, space.rest});
    WriteSums(*processor.isa, linear, {0, linear.rows}, columns, space.rest + columns.begin, linear.weights.columns);
  });
  return absl::OkStatus();
}

// One thread's share of an integer GEMM.
class IntegerWorker {
 public:
  IntegerWorker(const InstructionSet& isa, const QuantLinear& linear, const Activations& x, float* scratch)
      : isa_(isa), linear_(linear), kernels_(*linear.kernels), x_(x), scratch_(scratch) {}

  void MultiplyColumns(Range columns) const {
    const int64_t all_groups = linear_.weights.depth / kernels_.group_size;
    const int64_t blocks = CeilDiv(all_groups * kernels_.group_words, kBlockWords);
    for (int64_t j = columns.begin; j < columns.end; j += kBlockColumns) {
      const Range block = {j, std::min(j + kBlockColumns, columns.end)};
      for (int64_t i = 0; i < blocks; ++i) {
        const Range groups = Share(all_groups, i, blocks, kStepGroups);
        Pack(block, groups);
        MultiplyBlock(block, groups, /*is_last=*/i == blocks - 1);
      }
    }
  }

 private:
  // Where a column of the block starts.
  Unpacked PanelAt(int64_t column) const {
    const int64_t width = isa_.panel_width;
    float* words = scratch_ + column / width * width * kUnpackedRowSize + column % width;
    return {words, words + width * kBlockWords, words + width * (kBlockWords + kBlockGroups)};
  }

  void Pack(Range columns, Range groups) const {
    const PackedWeights& weights = linear_.weights;
    float* const rows = scratch_ + kBlockColumns * kUnpackedRowSize;
    for (int64_t j = 0; j < RoundUp(columns.size(), isa_.panel_width); j += isa_.lanes) {
      for (int64_t i = 0; i < isa_.lanes; ++i) {
        // The last column fills up the last panel.
        const int64_t column = std::min(columns.begin + j + i, columns.end - 1);
        float* to = rows + i * kUnpackedRowSize;
        kernels_.unpack(weights.data + column * weights.row_bytes, groups.begin, groups.size(),
                        {to, to + kBlockWords, to + kBlockWords + kBlockGroups});
      }
      const auto transpose = [&](int64_t from, int64_t count, float* to) {
        isa_.float32().gemm->transpose(rows + from, kUnpackedRowSize, isa_.lanes, count, to, isa_.panel_width, false);
      };
      const Unpacked panel = PanelAt(j);
      transpose(0, RoundUp(groups.size(), 2) * kernels_.group_words, panel.words);
      transpose(kBlockWords, RoundUp(groups.size(), kStepGroups), panel.scales);
      if (kernels_.has_offsets)
        transpose(kBlockWords + kBlockGroups, RoundUp(groups.size(), kStepGroups), panel.offsets);
    }
  }

  void MultiplyBlock(Range columns, Range groups, bool is_last) const {
    IntegerTile tile = {};
    tile.groups = groups.size();
    tile.c_stride = kBlockColumns;
    tile.accumulate = groups.begin > 0;
    for (int64_t i = 0; i < linear_.rows; i += kTileRows) {
      tile.x = x_.At(i, groups.begin, groups.begin * kernels_.group_words);
      float* const sums = scratch_ + kBlockSumsAt + (is_last && !tile.accumulate ? 0 : i * tile.c_stride);
      for (int64_t j = columns.begin; j < columns.end; j += isa_.panel_width) {
        tile.panel = PanelAt(j - columns.begin);
        tile.columns = std::min<int64_t>(isa_.panel_width, columns.end - j);
        tile.c = sums + j - columns.begin;
        tile.bias = linear_.bias ? linear_.bias + j : nullptr;
        kernels_.micro_kernel(tile);
      }
      // While the sums are in the first-level cache, and so that the stores overlap with the next tile's arithmetic.
      if (is_last) WriteSums(isa_, linear_, {i, std::min(i + kTileRows, linear_.rows)}, columns, sums, tile.c_stride);
    }
  }

  const InstructionSet& isa_;
  const QuantLinear& linear_;
  const QuantKernels& kernels_;
  Activations x_;
  float* scratch_;
};

absl::Status MultiplyIntegers(const Processor& processor, const QuantLinear& linear) {
  const int parts = PartsOf(processor, linear);
  const int64_t bands = CeilDiv(linear.rows, kMaxQuantizedRows);
  for (int64_t i = 0; i < bands; ++i) {
    const Range rows = Share(linear.rows, i, bands, kTileRows);
    QuantLinear band = linear;
    band.x = linear.x + rows.begin * linear.weights.depth;
    band.out = linear.out + rows.begin * linear.weights.columns;
    band.rows = rows.size();
    MYDEV_ASSIGN_OR_RETURN(const Workspace space,
                           PrepareActivations(processor, band, RoundUp(band.rows, kTileRows), parts * kIntegerScratch));
    processor.run(parts, [&](int part) {
      IntegerWorker(*processor.isa, band, space.x, space.rest + part * kIntegerScratch)
          .MultiplyColumns(Share(linear.weights.columns, part, parts, processor.isa->panel_width));
    });
  }
  return absl::OkStatus();
}

// Feeds the float32 GEMM from a format of float_formats.h, whose steps are single chunks.
class DecodingPacker final : public Packer {
 public:
  DecodingPacker(const InstructionSet& isa, const QuantLinear& linear) : isa_(isa), linear_(linear) {}

  void Pack(const Block& block, float* panels) const override {
    constexpr int64_t kStride = kMaxBlockDepth + int64_t{2} * kChunk;
    alignas(kCacheLine) float rows[kFloatsPerLine * kStride];
    const int64_t width = isa_.panel_width;
    const int64_t skipped = block.depth.begin % kChunk;
    const int64_t depth = block.depth.size();
    for (int64_t j = 0; j < block.columns.size(); j += isa_.lanes) {
      const int64_t count = std::min<int64_t>(isa_.lanes, block.columns.size() - j);
      for (int64_t i = 0; i < count; ++i) {
        linear_.kernels->decode(linear_.weights, block.columns.begin + j + i, block.depth.begin - skipped,
                                skipped + depth, rows + i * kStride);
      }
      isa_.float32().gemm->transpose(rows + skipped, kStride, count, depth,
                                     panels + j / width * width * depth + j % width, width, /*pad=*/true);
    }
  }

  Prefetcher Footprint(const Block& block) const override {
    const PackedWeights& weights = linear_.weights;
    const auto bytes = [&](int64_t count) { return count * weights.row_bytes / weights.depth; };
    return {.row = weights.data + block.columns.begin * weights.row_bytes + bytes(block.depth.begin),
            .row_bytes = weights.row_bytes,
            .rows = block.columns.size(),
            .lines_per_row = CeilDiv(bytes(block.depth.size()), kCacheLine) + 1};
  }

 private:
  const InstructionSet& isa_;
  const QuantLinear& linear_;
};

absl::Status MultiplyFloats(const Processor& processor, const QuantLinear& linear) {
  const Gemm gemm = {.rows = linear.rows,
                     .columns = linear.weights.columns,
                     .depth = linear.weights.depth,
                     .a = {linear.x, 0, linear.weights.depth, 1},
                     .b = {},
                     .c = linear.out,
                     .c_row_stride = linear.weights.columns,
                     .column_bias = linear.bias};
  return PackedGemm(processor, gemm, DecodingPacker(*processor.isa, linear));
}

}  // namespace

const QuantKernels* FindQuantKernels(const InstructionSet* isa, std::string_view format) {
  const std::span<const QuantKernels> table(isa != nullptr ? isa->quant : kQuantKernels<PortableQuantOps>,
                                            std::size(kQuantKernels<PortableQuantOps>));
  const auto found = std::ranges::find(table, format, &QuantKernels::format);
  return found == table.end() ? nullptr : &*found;
}

absl::Status Multiply(const Processor& processor, const QuantLinear& linear) {
  const bool as_integers = linear.kernels->quantize != nullptr;
  if (linear.rows <= (as_integers ? kMaxIntegerGemvRows : kMaxFloatGemvRows)) return MultiplyFewRows(processor, linear);
  return as_integers ? MultiplyIntegers(processor, linear) : MultiplyFloats(processor, linear);
}

void Dequantize(const Processor& processor, const QuantKernels& kernels, const PackedWeights& weights, Range rows,
                MutablePointer out) {
  processor.ForEachShare(rows.size(), weights.depth, [&](Range share) {
    alignas(kCacheLine) float staged[kStagedFloats];
    for (int64_t row = share.begin; row < share.end; ++row) {
      for (int64_t k = 0; k < weights.depth; k += kStagedFloats) {
        const int64_t count = std::min(kStagedFloats, weights.depth - k);
        void* to = (out + (row * weights.depth + k)).data;
        const bool direct = out.dtype == DType::kFloat32;
        kernels.decode(weights, rows.begin + row, k, count, direct ? static_cast<float*>(to) : staged);
        if (!direct) processor.isa->For(out.dtype).pointwise->narrow(staged, to, count);
      }
    }
  });
}

}  // namespace mydev::host
