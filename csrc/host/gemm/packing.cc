#include "csrc/host/gemm/packing.h"

#include <algorithm>

namespace mydev::host {

int64_t BlockDepth(int64_t depth) {
  return std::min(depth, RoundUp(CeilDiv(depth, CeilDiv(depth, kMaxBlockDepth)), kFloatsPerLine));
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
  Tile tile = {};
  tile.a_stride = tile.next_a_stride = gemm.x_stride;
  tile.depth = gemm.depth;
  tile.c_stride = gemm.out_stride;
  tile.accumulate = gemm.accumulate;
  Prefetcher nothing;
  const auto micro_kernel = isa.float32().gemm->micro_kernel;
  for (int i = 0; i < gemm.rows; i += tile.rows) {
    tile.rows = NextTileRows(gemm.rows - i);
    tile.a = gemm.x + i * gemm.x_stride;
    tile.next_a = gemm.x + (i + tile.rows) * gemm.x_stride;
    for (int64_t j = 0; j < gemm.columns; j += isa.panel_width) {
      tile.panel = static_cast<const float*>(gemm.weights.data) + j * panel_depth;
      tile.c = gemm.out + i * gemm.out_stride + j;
      tile.columns = std::min<int64_t>(isa.panel_width, gemm.columns - j);
      micro_kernel(tile, nothing);
    }
  }
}

}  // namespace mydev::host
