#include "csrc/host/gemm/packed_gemm.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

// Bounds what a thread reads of a again for each block.
constexpr int64_t kMaxBandRows = 1536;
// A staged result is summed in scratch memory, a piece of at most this size at a time.
constexpr int64_t kMaxStagedRows = 768;
constexpr int64_t kMaxStagedColumns = 128;
constexpr int64_t kMultiplyAddsPerThread = 1 << 18;
// Packing a panel takes about as long as multiplying this many rows by it.
constexpr int64_t kPackingCostInRows = 12;

bool IsStaged(const Gemm& gemm) { return gemm.c_is_transposed || gemm.c.dtype != DType::kFloat32; }

// A block shares the second-level cache with the source of the next one, and with rows of a and c.
int64_t BlockFloats() {
  constexpr int64_t kUnit = kMaxBlockDepth * kMaxPanelWidth;
  static const int64_t floats =
      kUnit * std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / (3 * kUnit * int64_t{sizeof(float)}), 1, 4);
  return floats;
}

// Threads divide the rows, and the panels of all batches taken in order. This is the best number of row shares.
int RowParts(const Gemm& gemm, int parts, int64_t panel_width) {
  const int64_t panels = gemm.batch * CeilDiv(gemm.columns, panel_width);
  int best = 1;
  int64_t best_cost = std::numeric_limits<int64_t>::max();
  for (int row_parts = 1; row_parts <= parts; ++row_parts) {
    const int64_t rows = RoundUp(CeilDiv(gemm.rows, row_parts), kTileRows);
    const int64_t columns = std::min(gemm.batch * gemm.columns, CeilDiv(panels, parts / row_parts) * panel_width);
    const int64_t cost = (rows + kPackingCostInRows) * (columns + kFloatsPerLine);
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
  Worker(const InstructionSet& isa, const Gemm& gemm, const Packer& b, Range panels, float* scratch)
      : isa_(isa),
        gemm_(gemm),
        b_(b),
        panels_(panels),
        scratch_(scratch),
        wide_a_(scratch + BlockFloats()),
        staged_sums_(wide_a_ + kTileRows * kMaxBlockDepth),
        panels_per_batch_(CeilDiv(gemm.columns, isa.panel_width)),
        block_depth_(BlockDepth(gemm.depth)),
        block_panels_((IsStaged(gemm) ? std::min(kMaxStagedColumns, BlockFloats() / block_depth_)
                                      : BlockFloats() / block_depth_) /
                      isa.panel_width) {}

  static int64_t ScratchSize(const Gemm& gemm) {
    return BlockFloats() + kTileRows * kMaxBlockDepth + (IsStaged(gemm) ? kMaxStagedRows * kMaxStagedColumns : 0);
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
    const int64_t begin = panel % panels_per_batch_ * isa_.panel_width;
    const int64_t left = std::min(panels_.end - panel, panels_per_batch_ - panel % panels_per_batch_);
    const int64_t count = CeilDiv(left, CeilDiv(left, block_panels_));
    return Block{panel / panels_per_batch_,
                 {0, block_depth_},
                 {begin, std::min(gemm_.columns, begin + count * isa_.panel_width)}};
  }

  std::optional<Block> After(const Block& block) const {
    const int64_t k = block.depth.end;
    if (k < gemm_.depth) return Block{block.batch, {k, std::min(gemm_.depth, k + block_depth_)}, block.columns};
    return BlockAt(block.batch * panels_per_batch_ + CeilDiv(block.columns.end, isa_.panel_width));
  }

  void MultiplyBlock(Range rows, const Block& block, Prefetcher prefetcher) const {
    b_.Pack(block, scratch_);
    const Kernels& kernels = isa_.For(gemm_.a.data.dtype);
    const auto micro_kernel = kernels.gemm->micro_kernel;
    const int64_t width = isa_.panel_width;
    const int64_t depth = block.depth.size();
    const int64_t steps =
        CeilDiv(rows.size(), kTileRows) * CeilDiv(block.columns.size(), width) * CeilDiv(depth, kPrefetchStep);
    const bool staged = IsStaged(gemm_);
    // The micro-kernel would widen each element once for each panel, and singly.
    const bool widens = kernels.dtype != DType::kFloat32;
    float* const sums = staged ? staged_sums_ : static_cast<float*>(Result(block, rows.begin, 0).data);
    Tile tile = {};
    tile.a_stride = widens ? kMaxBlockDepth : gemm_.a.row_stride;
    tile.next_a_stride = gemm_.a.row_stride;
    tile.c_stride = staged ? RoundUp(block.columns.size(), isa_.lanes) : gemm_.c_row_stride;
    tile.depth = depth;
    tile.accumulate = block.depth.begin > 0;
    tile.lines_per_step = CeilDiv(prefetcher.rows * prefetcher.lines_per_row, steps);
    for (int64_t i = rows.begin; i < rows.end; i += tile.rows) {
      const int64_t left = rows.end - i;
      tile.rows = NextTileRows(left);
      const TypedPointer a = gemm_.a.At(block.batch, i, block.depth.begin);
      for (int r = 0; widens && r < tile.rows; ++r) {
        kernels.pointwise->widen((a + r * gemm_.a.row_stride).data, wide_a_ + r * tile.a_stride, depth);
      }
      tile.a = widens ? wide_a_ : static_cast<const float*>(a.data);
      tile.next_a = (a + (left > tile.rows ? tile.rows * tile.next_a_stride : 0)).data;
      tile.row_bias = gemm_.row_bias ? gemm_.row_bias + i : nullptr;
      for (int64_t j = block.columns.begin; j < block.columns.end; j += width) {
        tile.panel = scratch_ + (j - block.columns.begin) * depth;
        tile.columns = std::min(width, block.columns.end - j);
        tile.c = sums + (i - rows.begin) * tile.c_stride + j - block.columns.begin;
        tile.column_bias = gemm_.column_bias ? gemm_.column_bias + j : nullptr;
        micro_kernel(tile, prefetcher);
      }
    }
    if (staged && block.depth.end == gemm_.depth) WriteStaged(rows, block, tile.c_stride);
  }

  // `column` counts from the block's first.
  MutablePointer Result(const Block& block, int64_t row, int64_t column) const {
    column += block.columns.begin;
    if (gemm_.c_is_transposed) std::swap(row, column);
    return gemm_.c + (block.batch * gemm_.c_batch_stride + row * gemm_.c_row_stride + column);
  }

  void WriteStaged(Range rows, const Block& block, int64_t stride) const {
    const Kernels& kernels = isa_.For(gemm_.c.dtype);
    const int64_t columns = block.columns.size();
    if (!gemm_.c_is_transposed) {
      for (int64_t i = 0; i < rows.size(); ++i) {
        kernels.pointwise->narrow(staged_sums_ + i * stride, Result(block, rows.begin + i, 0).data, columns);
      }
      return;
    }
    // A few rows of c at a time, so that each of its cache lines is written at once.
    for (int64_t j = 0; j < columns; j += isa_.lanes) {
      kernels.gemm->transpose_sums(staged_sums_ + j, stride, rows.size(), std::min<int64_t>(isa_.lanes, columns - j),
                                   Result(block, rows.begin, j).data, gemm_.c_row_stride);
    }
  }

  const InstructionSet& isa_;
  const Gemm& gemm_;
  const Packer& b_;
  Range panels_;
  float* scratch_;
  float* wide_a_;
  float* staged_sums_;
  int64_t panels_per_batch_;
  int64_t block_depth_;
  int64_t block_panels_;
};

}  // namespace

absl::Status PackedGemm(const Processor& processor, const Gemm& gemm, const Packer& b) {
  const int64_t width = processor.isa->panel_width;
  const int64_t work = gemm.batch * (gemm.rows + kPackingCostInRows) * gemm.columns * gemm.depth;
  const int threads = processor.PartsFor(work, kMultiplyAddsPerThread);
  const int row_parts = RowParts(gemm, threads, width);
  const int panel_parts = threads / row_parts;
  const int64_t scratch_size = Worker::ScratchSize(gemm);
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(threads * scratch_size));
  processor.run(row_parts * panel_parts, [&](int part) {
    const Range rows = Share(gemm.rows, part % row_parts, row_parts, kTileRows);
    const Range panels = Share(gemm.batch * CeilDiv(gemm.columns, width), part / row_parts, panel_parts);
    const Worker worker(*processor.isa, gemm, b, panels, scratch + part * scratch_size);
    const int64_t bands = CeilDiv(rows.size(), IsStaged(gemm) ? kMaxStagedRows : kMaxBandRows);
    for (int64_t band = 0; band < bands; ++band) {
      const Range share = Share(rows.size(), band, bands, kTileRows);
      worker.MultiplyBand({rows.begin + share.begin, rows.begin + share.end});
    }
  });
  return absl::OkStatus();
}

bool IsFasterTransposed(const InstructionSet& isa, const Gemm& gemm) {
  const auto cost = [&](int64_t rows, int64_t columns) {
    return (rows + kPackingCostInRows) * RoundUp(columns, isa.lanes);
  };
  const int64_t transposing = kPackingCostInRows * gemm.rows * gemm.columns / gemm.depth;
  const int64_t bands = CeilDiv(gemm.columns, kMaxStagedRows);
  return bands * cost(CeilDiv(gemm.columns, bands), gemm.rows) + transposing < cost(gemm.rows, gemm.columns);
}

}  // namespace mydev::host
