#include "csrc/host/gemm/packed_gemm.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

// A staged result is summed in scratch memory, a piece of at most this size at a time.
constexpr int64_t kMaxStagedRows = 768;
constexpr int64_t kMaxStagedColumns = 128;

bool IsStaged(const Gemm& gemm) { return gemm.c_is_transposed || gemm.c.dtype != DType::kFloat32; }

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
    const int64_t width = isa_.panel_width;
    const int64_t depth = block.depth.size();
    const int64_t steps = CeilDiv(rows.size(), kTileRows) * CeilDiv(block.columns.size(), width) *
                          std::max<int64_t>(depth / kPrefetchStep, 1);
    const bool staged = IsStaged(gemm_);
    // The micro-kernel would widen each element once for each panel, and singly.
    const bool widens = kernels.dtype != DType::kFloat32;
    float* const sums = staged ? staged_sums_ : static_cast<float*>(Result(block, rows.begin, 0).data);
    const float* a_rows[kTileRows];
    const bool is_first = block.depth.begin == 0;
    Strip strip = {.a = a_rows,
                   .taps = 1,
                   .depth = depth,
                   .next_a_stride = gemm_.a.data.Bytes(gemm_.a.row_stride),
                   .next_a_step = gemm_.a.data.Bytes(kPrefetchStep),
                   .panels = scratch_,
                   .panel_depth = depth,
                   .c_stride = staged ? RoundUp(block.columns.size(), isa_.lanes) : gemm_.c_row_stride,
                   .columns = block.columns.size(),
                   .accumulate = !is_first,
                   .lines_per_step = static_cast<int>(CeilDiv(prefetcher.rows * prefetcher.lines_per_row, steps))};
    if (is_first && gemm_.column_bias != nullptr) strip.finish.shift = gemm_.column_bias + block.columns.begin;
    for (int64_t i = rows.begin; i < rows.end; i += strip.rows) {
      strip.rows = NextTileRows(rows.end - i);
      const TypedPointer a = gemm_.a.At(block.batch, i, block.depth.begin);
      for (int r = 0; r < strip.rows; ++r) {
        const void* row = static_cast<const char*>(a.data) + r * strip.next_a_stride;
        if (widens) kernels.pointwise->widen(row, wide_a_ + r * kMaxBlockDepth, depth);
        a_rows[r] = widens ? wide_a_ + r * kMaxBlockDepth : static_cast<const float*>(row);
      }
      strip.next_a = (a + (i + strip.rows < rows.end ? strip.rows * gemm_.a.row_stride : 0)).data;
      if (is_first && gemm_.row_bias != nullptr) strip.row_bias = gemm_.row_bias + i;
      strip.c = sums + (i - rows.begin) * strip.c_stride;
      kernels.gemm->multiply(strip, prefetcher);
    }
    if (staged && block.depth.end == gemm_.depth) WriteStaged(rows, block, strip.c_stride);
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
  const Partition partition = PartitionOf(processor, gemm);
  const int64_t scratch_size = Worker::ScratchSize(gemm);
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(partition.parts() * scratch_size));
  processor.run(partition.parts(), [&](int part) {
    const Worker worker(*processor.isa, gemm, b, partition.Panels(part), scratch + part * scratch_size);
    ForEachBand(partition.Rows(part), IsStaged(gemm) ? kMaxStagedRows : kMaxBandRows,
                [&](Range band) { worker.MultiplyBand(band); });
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
