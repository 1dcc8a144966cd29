#include "csrc/host/kernels/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

namespace mydev::host {
namespace {

// Bounds what a thread reads of a again for each block.
constexpr int64_t kMaxBandRows = 1536;
// A transposed result is summed in scratch memory, a piece of at most this size at a time.
constexpr int64_t kMaxTransposedRows = 768;
constexpr int64_t kMaxTransposedColumns = 128;
constexpr int64_t kMultiplyAddsPerThread = 1 << 18;
// Laying out a panel takes about as long as multiplying this many rows by it.
constexpr int64_t kLayoutCostInRows = 12;

// A block shares the second-level cache with the source of the next one, and with rows of a and c.
int64_t BlockFloats() {
  constexpr int64_t kUnit = kMaxBlockDepth * kMaxPanelWidth;
  static const int64_t floats =
      kUnit * std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / (3 * kUnit * int64_t{sizeof(float)}), 1, 4);
  return floats;
}

// Threads divide the rows, and the panels of all batches taken in order. This is the best number of row shares.
int RowParts(const Product& product, int parts, int64_t panel_width) {
  const int64_t panels = product.batch * CeilDiv(product.columns, panel_width);
  int best = 1;
  int64_t best_cost = std::numeric_limits<int64_t>::max();
  for (int row_parts = 1; row_parts <= parts; ++row_parts) {
    const int64_t rows = RoundUp(CeilDiv(product.rows, row_parts), kTileRows);
    const int64_t columns = std::min(product.batch * product.columns, CeilDiv(panels, parts / row_parts) * panel_width);
    const int64_t cost = (rows + kLayoutCostInRows) * (columns + kFloatsPerLine);
    if (cost < best_cost) {
      best = row_parts;
      best_cost = cost;
    }
  }
  return best;
}

// One thread's share of a product.
class Worker {
 public:
  Worker(const VectorKernels& kernels, const Product& product, const PanelSource& b, Range panels, float* scratch)
      : kernels_(kernels),
        product_(product),
        b_(b),
        panels_(panels),
        scratch_(scratch),
        panels_per_batch_(CeilDiv(product.columns, kernels.panel_width)),
        block_depth_(BlockDepth(product.depth)),
        block_panels_((product.c_is_transposed ? std::min(kMaxTransposedColumns, BlockFloats() / block_depth_)
                                               : BlockFloats() / block_depth_) /
                      kernels.panel_width) {}

  static int64_t ScratchSize(const Product& product) {
    return BlockFloats() + (product.c_is_transposed ? kMaxTransposedRows * kMaxTransposedColumns : 0);
  }

  void MultiplyBand(Range rows) const {
    for (std::optional<Block> block = BlockAt(panels_.begin); block;) {
      const std::optional<Block> next = After(*block);
      MultiplyBlock(rows, *block, next ? b_.Footprint(*next) : Prefetcher{});
      block = next;
    }
  }

 private:
  std::optional<Block> BlockAt(int64_t panel) const {
    if (panel >= panels_.end) return std::nullopt;
    const int64_t begin = panel % panels_per_batch_ * kernels_.panel_width;
    const int64_t left = std::min(panels_.end - panel, panels_per_batch_ - panel % panels_per_batch_);
    const int64_t count = CeilDiv(left, CeilDiv(left, block_panels_));
    return Block{panel / panels_per_batch_,
                 {0, block_depth_},
                 {begin, std::min(product_.columns, begin + count * kernels_.panel_width)}};
  }

  std::optional<Block> After(const Block& block) const {
    const int64_t k = block.depth.end;
    if (k < product_.depth) return Block{block.batch, {k, std::min(product_.depth, k + block_depth_)}, block.columns};
    return BlockAt(block.batch * panels_per_batch_ + CeilDiv(block.columns.end, kernels_.panel_width));
  }

  void MultiplyBlock(Range rows, const Block& block, Prefetcher prefetcher) const {
    const float* panels = b_.Panels(block, scratch_);
    const int64_t width = kernels_.panel_width;
    const int64_t depth = block.depth.size();
    const int64_t steps =
        CeilDiv(rows.size(), kTileRows) * CeilDiv(block.columns.size(), width) * CeilDiv(depth, kPrefetchStep);
    float* const c = product_.c + block.batch * product_.c_batch_stride;
    const bool transposed = product_.c_is_transposed;
    float* const sums =
        transposed ? scratch_ + BlockFloats() : c + rows.begin * product_.c_row_stride + block.columns.begin;
    Tile tile = {};
    tile.a_stride = product_.a.row_stride;
    tile.c_stride = transposed ? RoundUp(block.columns.size(), kernels_.lanes) : product_.c_row_stride;
    tile.depth = depth;
    tile.accumulate = block.depth.begin > 0;
    tile.lines_per_step = CeilDiv(prefetcher.rows * prefetcher.lines_per_row, steps);
    for (int64_t i = rows.begin; i < rows.end; i += tile.rows) {
      const int64_t left = rows.end - i;
      tile.rows = NextTileRows(left);
      tile.a = product_.a.At(block.batch, i, block.depth.begin);
      tile.next_a = tile.a + (left > tile.rows ? tile.rows * tile.a_stride : 0);
      tile.row_bias = product_.row_bias ? product_.row_bias + i : nullptr;
      for (int64_t j = block.columns.begin; j < block.columns.end; j += width) {
        tile.panel = panels + (j - block.columns.begin) * depth;
        tile.columns = std::min(width, block.columns.end - j);
        tile.c = sums + (i - rows.begin) * tile.c_stride + j - block.columns.begin;
        tile.column_bias = product_.column_bias ? product_.column_bias + j : nullptr;
        kernels_.multiply_tile(tile, prefetcher);
      }
    }
    if (!transposed || block.depth.end < product_.depth) return;
    // A few rows of c at a time, so that each of its cache lines is written at once.
    for (int64_t j = 0; j < block.columns.size(); j += kernels_.lanes) {
      kernels_.transpose(
          sums + j, tile.c_stride, rows.size(), std::min<int64_t>(kernels_.lanes, block.columns.size() - j),
          c + (block.columns.begin + j) * product_.c_row_stride + rows.begin, product_.c_row_stride, /*pad=*/false);
    }
  }

  const VectorKernels& kernels_;
  const Product& product_;
  const PanelSource& b_;
  Range panels_;
  float* scratch_;
  int64_t panels_per_batch_;
  int64_t block_depth_;
  int64_t block_panels_;
};

// Whether b^T a^T is less work. It lays out a in place of b and transposes the result, which has the same bits.
bool IsFasterTransposed(const Product& product, int64_t lanes) {
  const auto cost = [&](int64_t rows, int64_t columns) { return (rows + kLayoutCostInRows) * RoundUp(columns, lanes); };
  const int64_t transposing = kLayoutCostInRows * product.rows * product.columns / product.depth;
  const int64_t bands = CeilDiv(product.columns, kMaxTransposedRows);
  return bands * cost(CeilDiv(product.columns, bands), product.rows) + transposing <
         cost(product.rows, product.columns);
}

}  // namespace

absl::Status Multiply(const Processor& processor, const Product& product, const PanelSource& b) {
  const int64_t width = processor.kernels->panel_width;
  const int64_t work = product.batch * (product.rows + kLayoutCostInRows) * product.columns * product.depth;
  const int threads = processor.PartsFor(work, kMultiplyAddsPerThread);
  const int row_parts = RowParts(product, threads, width);
  const int panel_parts = threads / row_parts;
  const int64_t scratch_size = Worker::ScratchSize(product);
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(threads * scratch_size));
  processor.run(row_parts * panel_parts, [&](int part) {
    const Range rows = Share(product.rows, part % row_parts, row_parts, kTileRows);
    const Range panels = Share(product.batch * CeilDiv(product.columns, width), part / row_parts, panel_parts);
    const Worker worker(*processor.kernels, product, b, panels, scratch + part * scratch_size);
    const int64_t bands = CeilDiv(rows.size(), product.c_is_transposed ? kMaxTransposedRows : kMaxBandRows);
    for (int64_t band = 0; band < bands; ++band) {
      const Range share = Share(rows.size(), band, bands, kTileRows);
      worker.MultiplyBand({rows.begin + share.begin, rows.begin + share.end});
    }
  });
  return absl::OkStatus();
}

absl::Status Multiply(const Processor& processor, const Product& product, const Matrices& b) {
  const VectorKernels& kernels = *processor.kernels;
  if (product.row_bias == nullptr && HasFewRows(kernels, product, b)) return MultiplyFewRows(processor, product, b);
  if (b.row_stride != 1 || !IsFasterTransposed(product, kernels.lanes)) {
    return Multiply(processor, product, StridedPanels(kernels, b));
  }
  Product swapped = product;
  std::swap(swapped.rows, swapped.columns);
  std::swap(swapped.row_bias, swapped.column_bias);
  swapped.a = b.Transposed();
  swapped.c_is_transposed = true;
  return Multiply(processor, swapped, StridedPanels(kernels, product.a.Transposed()));
}

void CopyTransposed(const Processor& processor, const Matrices& source, int64_t batch, int64_t rows, int64_t columns,
                    float* out) {
  constexpr int64_t kSide = 64;
  const int64_t bands = CeilDiv(rows, kSide);
  processor.ForEachShare(batch * bands, std::min(kSide, rows) * columns, [&](Range share) {
    for (int64_t task = share.begin; task < share.end; ++task) {
      const int64_t n = task / bands;
      const int64_t i = task % bands * kSide;
      processor.kernels->transpose(source.At(n, i, 0), source.column_stride, columns, std::min(kSide, rows - i),
                                   out + (n * rows + i) * columns, columns, /*pad=*/false);
    }
  });
}

}  // namespace mydev::host
