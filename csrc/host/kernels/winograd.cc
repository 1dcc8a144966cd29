#include "csrc/host/kernels/winograd.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "csrc/host/kernels/gemm.h"

namespace mydev::host {
namespace {

constexpr int64_t kTerms = 16;
constexpr int64_t kMaxBandFilters = 96;
// Terms are larger than the sums they cancel down to. Chains of additions this short make up for that.
constexpr int64_t kTermDepth = 64;

int64_t TilesAcross(const Sweep& sweep) { return CeilDiv(sweep.out_width, 2); }
int64_t TilesOfImage(const Sweep& sweep) { return CeilDiv(sweep.out_height, 2) * TilesAcross(sweep); }

// The filters as kTerms matrices [out channels, channels]. The gaps keep them from sharing cache sets.
int64_t FilterStride(const Convolution& shape) {
  return RoundUp(shape.out_channels * shape.channels, 1024) + kMaxPanelWidth;
}

void TransformFilters(const Processor& processor, const Convolution& shape, const float* weight, float* out) {
  const VectorKernels& kernels = *processor.kernels;
  const int64_t down = 3 * shape.sweep.vertical.dilation, across = shape.sweep.horizontal.dilation;
  const auto transform = [&](const float* taps, int64_t tap_stride, Range filters) {
    kernels.transform_filters(taps + (4 - down - across) * tap_stride, down * tap_stride, across * tap_stride,
                              filters.size(), out + filters.begin, FilterStride(shape));
  };
  processor.ForEachShare(shape.out_channels, kTerms * shape.channels, [&](Range share) {
    constexpr int64_t kBatch = 256;
    alignas(64) std::array<float, 9 * kBatch> taps;
    const bool transposes = shape.order == PatchOrder::kTapsInner;
    const int64_t end = share.end * shape.channels, step = transposes ? kBatch : shape.channels;
    for (int64_t first = share.begin * shape.channels; first < end; first += step) {
      const Range filters = {first, std::min(end, first + step)};
      if (transposes) kernels.transpose(weight + 9 * first, 9, filters.size(), 9, taps.data(), kBatch, /*pad=*/true);
      transform(transposes ? taps.data() : weight + 9 * first, step, filters);
    }
  });
}

// At most kMaxPanelWidth tiles, counted through the batch.
class TileBlock {
 public:
  static int64_t TileStride(const Convolution& shape) { return (shape.channels + 1) * kMaxPanelWidth; }
  static constexpr int64_t kProductStride = (kMaxBandFilters + 1) * kMaxPanelWidth;
  static int64_t ScratchSize(const Convolution& shape) { return kTerms * (TileStride(shape) + kProductStride); }

  TileBlock(const VectorKernels& kernels, const Convolution& shape, Range tiles, const float* input, float* scratch)
      : kernels_(kernels),
        shape_(shape),
        columns_(tiles.size()),
        panel_size_((shape.channels + 1) * kernels.panel_width),
        panels_(scratch),
        products_(scratch + kTerms * TileStride(shape)) {
    Sweep sweep = shape.sweep;
    // A window that runs backwards starts two pixels earlier, and its filter has been turned round.
    for (Window* window : {&sweep.vertical, &sweep.horizontal}) window->padding += 1 - window->dilation;
    const int64_t across = TilesAcross(sweep), width = kernels.panel_width;
    for (int64_t column = 0; column < columns_; column += runs_[run_count_++].length) {
      const int64_t image = (tiles.begin + column) / TilesOfImage(sweep);
      const int64_t tile = (tiles.begin + column) % TilesOfImage(sweep);
      runs_[run_count_] = {.input = image * shape.channels * sweep.height * sweep.width,
                           .output = image * shape.out_channels * sweep.out_height * sweep.out_width,
                           .y = 2 * (tile / across),
                           .x = 2 * (tile % across),
                           .column = column,
                           .length = std::min({int64_t{kernels.lanes}, across - tile % across, width - column % width,
                                               columns_ - column})};
    }
    kernels.transform_tiles(input, sweep, shape.channels, runs_.data(), run_count_, panels_, panel_size_,
                            TileStride(shape));
  }

  // For at most kMaxBandFilters output channels. False if a result is not finite.
  bool Convolve(Range band, const float* filters, const float* bias, float* out) const {
    for (int64_t term = 0; term < kTerms; ++term) {
      MultiplyTerm(term, filters + term * FilterStride(shape_) + band.begin * shape_.channels, band.size());
    }
    const Sweep& sweep = shape_.sweep;
    return kernels_.untransform_tiles(products_, kProductStride, sweep, band.size(), runs_.data(), run_count_,
                                      bias ? bias + band.begin : nullptr,
                                      out + band.begin * sweep.out_height * sweep.out_width);
  }

 private:
  void MultiplyTerm(int64_t term, const float* filters, int64_t rows) const {
    const int64_t channels = shape_.channels, width = kernels_.panel_width;
    const int64_t panels = CeilDiv(columns_, width);
    Prefetcher next = {.row = panels_ + (term + 1) % kTerms * TileStride(shape_),
                       .rows = 1,
                       .lines_per_row = panels * panel_size_ / kFloatsPerLine};
    Tile tile = {};
    tile.a_stride = channels;
    tile.c_stride = kMaxPanelWidth;
    tile.lines_per_step = CeilDiv(next.lines_per_row, CeilDiv(rows, kTileRows) * panels * channels / kPrefetchStep);
    for (int64_t k = 0; k < channels; k += kTermDepth) {
      tile.depth = std::min(kTermDepth, channels - k);
      tile.accumulate = k > 0;
      for (int64_t i = 0; i < rows; i += tile.rows) {
        tile.rows = NextTileRows(rows - i);
        tile.a = filters + i * channels + k;
        const float* next_pass = k + kTermDepth < channels ? filters + k + kTermDepth : filters + FilterStride(shape_);
        tile.next_a = i + tile.rows < rows ? tile.a + tile.rows * channels : next_pass;
        for (int64_t panel = 0; panel < panels; ++panel) {
          tile.panel = panels_ + term * TileStride(shape_) + panel * panel_size_ + k * width;
          tile.columns = RoundUp(std::min(width, columns_ - panel * width), kernels_.lanes);
          tile.c = products_ + term * kProductStride + i * kMaxPanelWidth + panel * width;
          kernels_.multiply_tile(tile, next);
        }
      }
    }
  }

  const VectorKernels& kernels_;
  const Convolution& shape_;
  int64_t columns_;
  int64_t panel_size_;
  float* panels_;
  float* products_;
  std::array<TileRun, kMaxPanelWidth> runs_;
  int run_count_ = 0;
};

}  // namespace

bool SuitsWinograd(const Convolution& shape) {
  // With fewer channels or tiles, the transforms cost more than they save. With more, the scratch is too large.
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 32;
  constexpr int64_t kMostChannels = 2048;
  constexpr int64_t kMostFilters = 1 << 19;
  const auto suits = [](const Window& window) {
    return window.size == 3 && window.stride == 1 && std::abs(window.dilation) == 1;
  };
  const Sweep& sweep = shape.sweep;
  return suits(sweep.vertical) && suits(sweep.horizontal) && shape.groups == 1 && sweep.out_height > 1 &&
         sweep.out_width > 4 && std::min(shape.channels, shape.out_channels) >= kFewestChannels &&
         shape.batch * TilesOfImage(sweep) >= kFewestTiles && shape.channels <= kMostChannels &&
         shape.channels * shape.out_channels <= kMostFilters;
}

absl::StatusOr<bool> ConvolveByWinograd(const Processor& processor, const Convolution& shape, const float* input,
                                        const float* weight, const float* bias, float* out) {
  const VectorKernels& kernels = *processor.kernels;
  const int64_t tiles = shape.batch * TilesOfImage(shape.sweep);
  // Threads share the tiles, and if those are too few, the filters as well.
  const int64_t tile_parts = std::min<int64_t>(processor.threads, CeilDiv(tiles, kMaxPanelWidth));
  const int64_t filter_parts = processor.threads / tile_parts;
  const int64_t blocks = RoundUp(CeilDiv(tiles, kMaxPanelWidth), tile_parts);
  const int64_t filters_size = kTerms * FilterStride(shape), block_size = TileBlock::ScratchSize(shape);
  MYDEV_ASSIGN_OR_RETURN(float* filters, Scratch(filters_size + tile_parts * filter_parts * block_size));
  TransformFilters(processor, shape, weight, filters);

  std::atomic<bool> finite = true;
  processor.run(tile_parts * filter_parts, [&](int part) {
    const Range rows = Share(shape.out_channels, part % filter_parts, filter_parts, kTileRows);
    const Range own = Share(blocks, part / filter_parts, tile_parts);
    const int64_t bands = CeilDiv(rows.size(), kMaxBandFilters);
    for (int64_t number = own.begin; number < own.end && finite; ++number) {
      const TileBlock block(kernels, shape, Share(tiles, number, blocks, kernels.lanes), input,
                            filters + filters_size + part * block_size);
      for (int64_t band = 0; band < bands; ++band) {
        const Range share = Share(rows.size(), band, bands, kTileRows);
        if (!block.Convolve({rows.begin + share.begin, rows.begin + share.end}, filters, bias, out)) finite = false;
      }
    }
  });
  return finite.load();
}

}  // namespace mydev::host
