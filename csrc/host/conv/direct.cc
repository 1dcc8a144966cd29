#include "csrc/host/conv/direct.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "csrc/host/conv/tap_table.h"
#include "csrc/host/gemm/gemm.h"
#include "csrc/host/gemm/packed_gemm.h"
#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

// Bounds a block's scales and shifts.
constexpr int64_t kMaxBlockColumns = 1024;
constexpr int64_t kMinPixelsToPackFor = 25;

int64_t Taps(const Sweep& sweep) { return sweep.vertical.size * sweep.horizontal.size; }
int64_t Pixels(const DirectConvolution& c) { return c.batch * c.sweep.out_height * c.sweep.out_width; }
bool IsDepthwise(const DirectConvolution& c) { return c.groups > 1 && c.channels == 1 && c.out_channels == 1; }

// A depthwise convolution's groups are the columns of a single product.
int64_t Products(const DirectConvolution& c) { return IsDepthwise(c) ? 1 : c.groups; }
int64_t Columns(const DirectConvolution& c) { return IsDepthwise(c) ? c.groups : c.out_channels; }

// The weights of some channels, for consecutive panels. Narrow groups share a block, and so a pass over the image.
struct FilterBlock {
  Range panels;
  Range channels;
};

// One thread's share of a convolution.
class DirectWorker {
 public:
  DirectWorker(const InstructionSet& isa, const DirectConvolution& convolution, const float* zeros, float* scratch)
      : kernels_(*isa.float32().gemm),
        c_(convolution),
        table_(convolution, zeros),
        slide_(IsDepthwise(c_) && c_.sweep.horizontal.dilation == 1 && c_.sweep.out_width >= kMinSlideRows
                   ? kernels_.find_slide_kernel(c_.sweep.horizontal.size, c_.sweep.horizontal.stride)
                   : nullptr),
        width_(isa.panel_width),
        taps_(Taps(c_.sweep)),
        columns_(Columns(c_)),
        panels_per_group_(CeilDiv(columns_, width_)),
        block_channels_(BlockChannels(c_.channels, taps_)),
        block_panels_(std::min(kMaxBlockColumns, BlockFloats() / (block_channels_ * taps_)) / width_),
        packed_(scratch),
        spare_(packed_ + BlockFloats()),
        scale_(spare_ + kMaxBlockDepth * kMaxPanelWidth),
        shift_(scale_ + kMaxBlockColumns) {}

  static int64_t ScratchSize() { return BlockFloats() + kMaxBlockDepth * kMaxPanelWidth + 2 * kMaxBlockColumns; }

  void Convolve(Range pixels, Range panels) {
    const auto block_at = [&](int64_t panel) -> FilterBlock {
      const int64_t left = panels.end - panel;
      return {{panel, left > 0 ? panel + CeilDiv(left, CeilDiv(left, block_panels_)) : panel}, {0, block_channels_}};
    };
    for (FilterBlock block = block_at(panels.begin); block.panels.size() > 0;) {
      const int64_t done = block.channels.end;
      const FilterBlock next = done == c_.channels
                                   ? block_at(block.panels.end)
                                   : FilterBlock{block.panels, {done, std::min(c_.channels, done + block_channels_)}};
      Pack(block);
      slide_ != nullptr ? Slide(pixels, block) : Multiply(pixels, block, Footprint(next));
      block = next;
    }
  }

 private:
  // This fixes the order of additions, so it depends on nothing else.
  static int64_t BlockChannels(int64_t channels, int64_t taps) {
    const int64_t most = kMaxBlockDepth / taps;
    const int64_t unit = most < kFloatsPerLine ? 1 : kFloatsPerLine;
    return std::min(channels, RoundUp(CeilDiv(channels, CeilDiv(channels, most / unit * unit)), unit));
  }

  const float* Weights(int64_t group, int64_t column, int64_t channel) const {
    const Filters& filters = c_.filters;
    return filters.data + group * filters.group_stride + column * ColumnStride() + channel * filters.channel_stride;
  }
  int64_t ColumnStride() const { return IsDepthwise(c_) ? c_.filters.group_stride : c_.filters.out_stride; }
  int64_t FirstChannel(int64_t panel) const {
    return panel / panels_per_group_ * columns_ + panel % panels_per_group_ * width_;
  }

  // A panel's rows are each tap's channels in turn.
  void Pack(const FilterBlock& block) const {
    const Filters& filters = c_.filters;
    const int64_t channels = block.channels.size();
    const int64_t stride = ColumnStride();
    float* to = packed_;
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel, to += channels * taps_ * width_) {
      const int64_t column = panel % panels_per_group_ * width_;
      const int64_t columns = std::min(width_, columns_ - column);
      const float* from = Weights(panel / panels_per_group_, column, block.channels.begin);
      const bool is_contiguous = stride != 1 && filters.tap_stride == 1 && filters.channel_stride == taps_;
      if (is_contiguous) {
        const bool is_in_order = channels == 1 || taps_ == 1;
        kernels_.transpose(from, stride, columns, channels * taps_, is_in_order ? to : spare_, width_, /*pad=*/true);
        if (is_in_order) continue;
      }
      for (int64_t tap = 0; tap < taps_; ++tap) {
        float* rows = to + tap * channels * width_;
        if (is_contiguous) {
          kernels_.pack(spare_ + tap * width_, taps_ * width_, channels, columns, rows);
        } else if (stride == 1) {
          kernels_.pack(from + tap * filters.tap_stride, filters.channel_stride, channels, columns, rows);
        } else {
          kernels_.transpose(from + tap * filters.tap_stride, stride, columns, channels, rows, width_, /*pad=*/true);
        }
      }
    }
    if (block.channels.end < c_.channels) return;
    const int64_t first = FirstChannel(block.panels.begin);
    kernels_.fold_epilogue(c_.epilogue, first, FirstChannel(block.panels.end) - first, scale_, shift_);
  }

  // The memory that Pack() will read.
  Prefetcher Footprint(const FilterBlock& block) const {
    if (block.panels.size() == 0) return {};
    const Filters& filters = c_.filters;
    const int64_t first = FirstChannel(block.panels.begin);
    const int64_t columns = FirstChannel(block.panels.end) - first;
    const auto rows = [&](int64_t count, int64_t stride, int64_t length, int64_t skipped = 0) -> Prefetcher {
      return {.row = Weights(first / columns_, first % columns_, 0) + skipped,
              .row_bytes = stride * int64_t{sizeof(float)},
              .rows = count,
              .lines_per_row = CeilDiv(length, kFloatsPerLine)};
    };
    const int64_t channels = block.channels.size();
    const int64_t skipped = block.channels.begin * filters.channel_stride;
    if (ColumnStride() == 1) return rows(channels * taps_, filters.channel_stride / taps_, columns, skipped);
    if (filters.channel_stride == taps_) return rows(columns, ColumnStride(), channels * taps_, skipped);
    return rows(columns * taps_, filters.tap_stride, channels, skipped);
  }

  // Says where a strip's sums go, and after its last channels, what is done to them. `column` counts within the block.
  void Aim(Strip& strip, int64_t pixel, int64_t channel, int64_t column, bool is_last) const {
    const Epilogue& epilogue = c_.epilogue;
    const int64_t place = pixel * strip.c_stride + channel;
    strip.c = c_.out + place;
    if (!is_last) return;
    // One by one: a copy of a whole Finish would wait for the last strip's stores.
    Finish& finish = strip.finish;
    finish.scale = epilogue.Scales() ? scale_ + column : nullptr;
    finish.shift = epilogue.Scales() || epilogue.Shifts() ? shift_ + column : nullptr;
    finish.residual = epilogue.residual != nullptr ? epilogue.residual + place : nullptr;
    finish.activation = epilogue.activation;
  }

  // Both kernels add the taps in the same order, so it does not matter which a pixel gets.
  void Slide(Range pixels, const FilterBlock& block) {
    const int64_t channel = FirstChannel(block.panels.begin);
    Strip strip = {.a = table_.pointers(),
                   .taps = c_.sweep.vertical.size,
                   .panels = packed_,
                   .panel_depth = taps_,
                   .c_stride = c_.groups,
                   .columns = FirstChannel(block.panels.end) - channel};
    for (int64_t pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count) {
      const int64_t x = pixel % c_.sweep.out_width;
      count = std::min(c_.sweep.out_width - x, pixels.end - pixel);
      if (count < kMinSlideRows) {
        Multiply({pixel, pixel + count}, block, {});
        continue;
      }
      table_.MoveTo(pixel);
      strip.rows = CeilDiv(count, kMaxSlideRows) < CeilDiv(count, kMinSlideRows) ? kMaxSlideRows : kMinSlideRows;
      for (int64_t done = 0; done < count; done += strip.rows) {
        // The last strip overlaps the one before.
        const int64_t first = std::min(done, count - strip.rows);
        strip.a_offset = table_.Slide(x + first, strip.rows) + channel;
        Aim(strip, pixel + first, channel, 0, /*is_last=*/true);
        slide_(strip);
      }
    }
  }

  void Multiply(Range pixels, const FilterBlock& block, Prefetcher prefetcher) {
    const auto multiply = IsDepthwise(c_) ? kernels_.multiply_depthwise : kernels_.multiply;
    const bool is_last = block.channels.end == c_.channels;
    Strip strip = {};
    strip.a = table_.pointers();
    strip.taps = taps_;
    strip.depth = block.channels.size();
    strip.next_a_stride = table_.step() * int64_t{sizeof(float)};
    strip.next_a_step = kCacheLine;
    strip.panel_depth = strip.depth * taps_;
    strip.c_stride = c_.groups * c_.out_channels;
    strip.accumulate = block.channels.begin > 0;
    const int64_t steps =
        CeilDiv(pixels.size(), kTileRows) * block.panels.size() * taps_ * (strip.depth / kPrefetchStep);
    strip.lines_per_step = CeilDiv(prefetcher.rows * prefetcher.lines_per_row, std::max<int64_t>(steps, 1));

    const Range channels = {FirstChannel(block.panels.begin), FirstChannel(block.panels.end)};
    const int64_t first_group = channels.begin / columns_;
    table_.MoveTo(pixels.begin);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += strip.rows) {
      strip.rows = NextTileRows(pixels.end - pixel);
      const int64_t offset = table_.Advance(strip.rows) + block.channels.begin;
      strip.panels = packed_;
      for (int64_t group = first_group, channel = channels.begin; channel < channels.end; ++group) {
        strip.columns = std::min(channels.end, (group + 1) * columns_) - channel;
        strip.a_offset = offset + (IsDepthwise(c_) ? channel : group * c_.channels);
        strip.next_a = strip.a[(taps_ - 1) * kTileRows] + strip.a_offset + strip.rows * table_.step();
        Aim(strip, pixel, channel, channel - channels.begin, is_last);
        multiply(strip, prefetcher);
        channel += strip.columns;
        // The width is a power of two.
        strip.panels += ((strip.columns + width_ - 1) & -width_) * strip.panel_depth;
      }
    }
  }

  const GemmKernels& kernels_;
  const DirectConvolution& c_;
  TapTable table_;
  SlideKernel slide_;
  int64_t width_;
  int64_t taps_;
  int64_t columns_;
  int64_t panels_per_group_;
  int64_t block_channels_;
  int64_t block_panels_;
  float* packed_;
  float* spare_;
  float* scale_;
  float* shift_;
};

Gemm AsGemm(const DirectConvolution& c) {
  return {.batch = Products(c),
          .rows = Pixels(c),
          .columns = Columns(c),
          .depth = c.channels * Taps(c.sweep),
          .a = {c.input, 0, c.channels, 1},
          .b = {c.filters.data, 0, c.filters.channel_stride, c.filters.out_stride},
          .c = c.out,
          .c_row_stride = c.out_channels};
}

// Too few pixels to repay packing the weights. Their sums are still in the cache for the epilogue.
absl::Status MultiplyThenFinish(const Processor& processor, const DirectConvolution& c) {
  MYDEV_RETURN_IF_ERROR(Multiply(processor, AsGemm(c)));
  processor.ForEachShare(c.out_channels, Pixels(c), [&](Range columns) {
    processor.isa->float32().gemm->apply_epilogue(c.epilogue, c.out, c.out_channels, Pixels(c), columns.begin,
                                                  columns.size());
  });
  return absl::OkStatus();
}

// The kernels scale a sum and its bias separately, which with an infinite scale gives NaN for an infinity.
bool CanFold(const Kernels& kernels, const Epilogue& epilogue, int64_t channels) {
  constexpr int64_t kPiece = 256;
  std::array<float, kPiece> scale;
  std::array<float, kPiece> shift;
  for (int64_t first = 0; epilogue.Scales() && first < channels; first += kPiece) {
    const int64_t count = std::min(kPiece, channels - first);
    kernels.gemm->fold_epilogue(epilogue, first, count, scale.data(), shift.data());
    if (!kernels.pointwise->all_finite(shift.data(), count)) return false;
  }
  return true;
}

// Applies the rest of an epilogue to sums that have their bias and mean.
void ScaleThenFinish(const Processor& processor, const DirectConvolution& c) {
  const Epilogue& e = c.epilogue;
  const int64_t channels = c.groups * c.out_channels;
  const Epilogue rest = {.offset = e.offset, .residual = e.residual, .activation = e.activation};
  processor.ForEachShare(channels, Pixels(c), [&](Range share) {
    for (float* row = c.out; row != c.out + Pixels(c) * channels; row += channels) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        if (e.variance != nullptr) row[i] /= std::sqrt(e.variance[i] + e.epsilon);
        if (e.gain != nullptr) row[i] *= e.gain[i];
      }
    }
    processor.isa->float32().gemm->apply_epilogue(rest, c.out, channels, Pixels(c), share.begin, share.size());
  });
}

absl::Status ConvolveFolded(const Processor& processor, const DirectConvolution& convolution) {
  const Gemm gemm = AsGemm(convolution);
  // Packing the pixels instead pays only if they fill their last panel, since a narrower tile is slower.
  const bool packs_pixels = gemm.b.row_stride == 1 && IsFasterTransposed(*processor.isa, gemm) &&
                            RoundUp(gemm.rows, processor.isa->panel_width) - gemm.rows < processor.isa->lanes;
  const bool has_few_pixels = gemm.rows < kMinPixelsToPackFor || packs_pixels;
  if (convolution.groups == 1 && convolution.sweep.IsIdentity() && has_few_pixels) {
    return MultiplyThenFinish(processor, convolution);
  }
  const Partition partition = PartitionOf(processor, convolution);
  const int64_t own_size = DirectWorker::ScratchSize();
  const int64_t zero_count = convolution.groups * convolution.channels;
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(partition.parts() * own_size + zero_count));
  float* zeros = scratch + partition.parts() * own_size;
  if (!convolution.sweep.IsIdentity()) std::fill_n(zeros, zero_count, 0.F);
  processor.run(partition.parts(), [&](int part) {
    DirectWorker worker(*processor.isa, convolution, zeros, scratch + part * own_size);
    ForEachBand(partition.Rows(part), kMaxBandRows, [&](Range band) { worker.Convolve(band, partition.Panels(part)); });
  });
  return absl::OkStatus();
}

}  // namespace

Partition PartitionOf(const Processor& processor, const DirectConvolution& convolution) {
  Gemm gemm = AsGemm(convolution);
  // Each multiply-add has a load of its own, and each few a store.
  if (IsDepthwise(convolution)) gemm.depth *= 4;
  return PartitionOf(processor, gemm);
}

absl::Status ConvolveDirectly(const Processor& processor, const DirectConvolution& convolution) {
  const Epilogue& epilogue = convolution.epilogue;
  if (CanFold(processor.isa->float32(), epilogue, convolution.groups * convolution.out_channels)) {
    return ConvolveFolded(processor, convolution);
  }
  DirectConvolution unscaled = convolution;
  unscaled.epilogue = {.bias = epilogue.bias, .mean = epilogue.mean};
  MYDEV_RETURN_IF_ERROR(ConvolveFolded(processor, unscaled));
  ScaleThenFinish(processor, convolution);
  return absl::OkStatus();
}

}  // namespace mydev::host
