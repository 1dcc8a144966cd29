#include "csrc/host/gemm/packing.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

namespace mydev::host {

int64_t BlockDepth(int64_t depth) {
  return std::min(depth, RoundUp(CeilDiv(depth, CeilDiv(depth, kMaxBlockDepth)), kFloatsPerLine));
}

// A block shares the second-level cache with the source of the next one, and with rows of a and c.
int64_t BlockFloats() {
  constexpr int64_t kUnit = kMaxBlockDepth * kMaxPanelWidth;
  static const int64_t floats =
      kUnit * std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / (3 * kUnit * int64_t{sizeof(float)}), 1, 4);
  return floats;
}

Partition PartitionOf(const Processor& processor, const Gemm& gemm) {
  constexpr int64_t kMultiplyAddsPerThread = 1 << 19;
  // A row of a may have to come from another core's cache.
  constexpr int64_t kReadingCostInColumns = 64;
  const int64_t width = processor.isa->panel_width;
  const int64_t panels = gemm.batch * CeilDiv(gemm.columns, width);
  const int64_t work = gemm.batch * (gemm.rows + kPackingCostInRows) * gemm.columns * gemm.depth;
  const int threads = processor.PartsFor(work, kMultiplyAddsPerThread);
  Partition best = {};
  int64_t best_cost = std::numeric_limits<int64_t>::max();
  for (int row_parts = 1; row_parts <= std::min<int64_t>(threads, gemm.rows); ++row_parts) {
    const int panel_parts = std::min<int64_t>(threads / row_parts, panels);
    const int64_t rows = std::max<int64_t>(CeilDiv(gemm.rows, row_parts), kTileRows);
    const int64_t columns = std::min(gemm.batch * gemm.columns, CeilDiv(panels, panel_parts) * width);
    const int64_t cost = (rows + kPackingCostInRows) * (columns + kReadingCostInColumns);
    if (cost < best_cost) {
      best = {gemm.rows, panels, row_parts, panel_parts};
      best_cost = cost;
    }
  }
  return best;
}

void StridedPacker::Pack(const Block& block, float* panels) const {
  const int64_t depth = block.depth.size();
  const int64_t columns = block.columns.size();
  const TypedPointer source = matrices_.At(block.batch, block.depth.begin, block.columns.begin);
  const GemmKernels& kernels = *isa_.For(source.dtype).gemm;
  if (matrices_.column_stride == 1) return kernels.pack(source.data, matrices_.row_stride, depth, columns, panels);
  const int64_t width = isa_.panel_width;
  for (int64_t j = 0; j < columns; j += width) {
    kernels.transpose((source + j * matrices_.column_stride).data, matrices_.column_stride,
                      std::min(width, columns - j), depth, panels + j * depth, width, /*pad=*/true);
  }
}

Prefetcher StridedPacker::Footprint(const Block& block) const {
  const bool by_rows = matrices_.column_stride == 1;
  return {.row = matrices_.At(block.batch, block.depth.begin, block.columns.begin).data,
          .row_bytes = matrices_.data.Bytes(by_rows ? matrices_.row_stride : matrices_.column_stride),
          .rows = (by_rows ? block.depth : block.columns).size(),
          .lines_per_row = CeilDiv(matrices_.data.Bytes((by_rows ? block.columns : block.depth).size()), kCacheLine)};
}

void MultiplyByPanels(const InstructionSet& isa, const SerialGemm& gemm, int64_t panel_depth) {
  const float* rows[kTileRows];
  Strip strip = {.a = rows,
                 .taps = 1,
                 .depth = gemm.depth,
                 .next_a_stride = gemm.x_stride * int64_t{sizeof(float)},
                 .next_a_step = kCacheLine,
                 .panels = static_cast<const float*>(gemm.weights.data),
                 .panel_depth = panel_depth,
                 .c_stride = gemm.out_stride,
                 .columns = gemm.columns,
                 .accumulate = gemm.accumulate};
  Prefetcher nothing;
  const auto multiply = isa.float32().gemm->multiply;
  for (int i = 0; i < gemm.rows; i += strip.rows) {
    strip.rows = NextTileRows(gemm.rows - i);
    for (int r = 0; r < strip.rows; ++r) rows[r] = gemm.x + (i + r) * gemm.x_stride;
    strip.next_a = gemm.x + (i + strip.rows) * gemm.x_stride;
    strip.c = gemm.out + i * gemm.out_stride;
    multiply(strip, nothing);
  }
}

}  // namespace mydev::host
