#include "csrc/host/kernels/panels.h"

#include <algorithm>

namespace mydev::host {

int64_t BlockDepth(int64_t depth) {
  return std::min(depth, RoundUp(CeilDiv(depth, CeilDiv(depth, kMaxBlockDepth)), kFloatsPerLine));
}

const float* StridedPanels::Panels(const Block& block, float* scratch) const {
  const int64_t depth = block.depth.size();
  const int64_t columns = block.columns.size();
  const float* source = matrices_.At(block.batch, block.depth.begin, block.columns.begin);
  if (matrices_.column_stride == 1) {
    kernels_.copy_to_panels(source, matrices_.row_stride, depth, columns, scratch);
    return scratch;
  }
  const int64_t width = kernels_.panel_width;
  for (int64_t j = 0; j < columns; j += width) {
    kernels_.transpose(source + j * matrices_.column_stride, matrices_.column_stride, std::min(width, columns - j),
                       depth, scratch + j * depth, width, /*pad=*/true);
  }
  return scratch;
}

Prefetcher StridedPanels::Footprint(const Block& block) const {
  const bool by_rows = matrices_.column_stride == 1;
  return {.row = matrices_.At(block.batch, block.depth.begin, block.columns.begin),
          .row_stride = by_rows ? matrices_.row_stride : matrices_.column_stride,
          .rows = (by_rows ? block.depth : block.columns).size(),
          .lines_per_row = CeilDiv((by_rows ? block.columns : block.depth).size(), kFloatsPerLine)};
}

void MultiplyByPanels(const VectorKernels& kernels, const StreamedProduct& product, int64_t panel_depth) {
  Tile tile = {};
  tile.a_stride = product.x_stride;
  tile.depth = product.depth;
  tile.c_stride = product.out_stride;
  tile.accumulate = product.accumulate;
  Prefetcher nothing;
  for (int i = 0; i < product.rows; i += tile.rows) {
    tile.rows = NextTileRows(product.rows - i);
    tile.a = product.x + i * product.x_stride;
    tile.next_a = tile.a + tile.rows * product.x_stride;
    for (int64_t j = 0; j < product.columns; j += kernels.panel_width) {
      tile.panel = product.weights + j * panel_depth;
      tile.c = product.out + i * product.out_stride + j;
      tile.columns = std::min<int64_t>(kernels.panel_width, product.columns - j);
      kernels.multiply_tile(tile, nothing);
    }
  }
}

}  // namespace mydev::host
