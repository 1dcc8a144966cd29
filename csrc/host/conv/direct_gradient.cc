#include "csrc/host/conv/direct_gradient.h"

#include <algorithm>
#include <array>

#include "csrc/host/gemm/packed_gemm.h"
#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

// Cuts consecutive pixels of a batch's output at the ends of rows.
void ForEachRowOf(const Sweep& sweep, Range pixels, auto visit) {
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t row = pixel / sweep.out_width;
    const int64_t x = pixel % sweep.out_width;
    const Range columns = {x, std::min(sweep.out_width, x + pixels.end - pixel)};
    visit(pixel - pixels.begin, row / sweep.out_height, row % sweep.out_height, columns);
    pixel += columns.size();
  }
}

// Where one tap reads, for some pixels of a row of the output.
struct TapRun {
  TapRun(const Sweep& sweep, int64_t image, int64_t out_y, Range columns, int64_t i, int64_t j, Range inside_columns) {
    const int64_t y = out_y * sweep.vertical.stride - sweep.vertical.padding + i * sweep.vertical.dilation;
    const int64_t count = y >= 0 && y < sweep.height ? columns.size() : 0;
    inside = {std::clamp<int64_t>(inside_columns.begin - columns.begin, 0, count),
              std::clamp<int64_t>(inside_columns.end - columns.begin, 0, count)};
    const Window& across = sweep.horizontal;
    first = (image * sweep.height + y) * sweep.width + (columns.begin + inside.begin) * across.stride - across.padding +
            j * across.dilation;
  }

  Range inside;   // Those of the pixels that are not on the padding.
  int64_t first;  // The input's pixel for the first of those.
};

// For each group, the matrix [pixels of all images, taps * channels in whole vectors].
class PixelPacker final : public Packer {
 public:
  PixelPacker(const InstructionSet& isa, const Convolution& shape, const float* input)
      : isa_(isa), shape_(shape), input_(input) {}

  void Pack(const Block& block, float* panels) const override {
    const Sweep& sweep = shape_.sweep;
    const int64_t width = isa_.panel_width;
    const int64_t room = RoundUp(shape_.channels, isa_.lanes);
    const int64_t pixel_size = shape_.groups * shape_.channels;
    for (int64_t column = block.columns.begin; column < block.columns.end;) {
      const int64_t i = column / room / sweep.horizontal.size;
      const int64_t j = column / room % sweep.horizontal.size;
      const int64_t channel = column % room;
      const int64_t lanes = std::min(room - channel, width - column % width);
      const Range inside = Inside(sweep.horizontal, j, sweep.width);
      float* const top = panels + (column / width * width - block.columns.begin) * block.depth.size() + column % width;
      ForEachRowOf(sweep, block.depth, [&](int64_t done, int64_t image, int64_t y, Range columns) {
        const TapRun run(sweep, image, y, columns, i, j, inside);
        float* const to = top + done * width;
        for (const Range padding : {Range{0, run.inside.begin}, Range{run.inside.end, columns.size()}}) {
          for (int64_t x = padding.begin; x < padding.end; ++x) std::fill_n(to + x * width, lanes, 0.F);
        }
        if (run.inside.size() == 0) return;
        isa_.float32().gemm->pack(input_ + run.first * pixel_size + block.batch * shape_.channels + channel,
                                  sweep.horizontal.stride * pixel_size, run.inside.size(),
                                  std::min(lanes, shape_.channels - channel), to + run.inside.begin * width);
      });
      column += lanes;
    }
  }

  Prefetcher Footprint(const Block& /*block*/) const override { return {}; }

 private:
  const InstructionSet& isa_;
  const Convolution& shape_;
  const float* input_;
};

// The depthwise kernel with its roles exchanged: its rows are taps, it sums over pixels, and the gradient is packed.
constexpr int64_t kPixelsAtOnce = 64;
constexpr int64_t kChannelsAtOnce = 256;

// Fills sums[taps, groups] for at most kChannelsAtOnce channels.
void SumDepthwise(const GemmKernels& kernels, const Convolution& shape, const float* input, const float* grad,
                  const float* zeros, Range pixels, Range channels, float* panels, float* sums) {
  const Sweep& sweep = shape.sweep;
  const int64_t taps = sweep.vertical.size * sweep.horizontal.size;
  const int64_t step = sweep.horizontal.stride * shape.groups;
  std::array<const float*, kPixelsAtOnce * kTileRows> table;
  Strip strip = {.a = table.data(),
                 .a_offset = channels.begin,
                 .panels = panels,
                 .c_stride = shape.groups,
                 .columns = channels.size()};
  Prefetcher nothing;
  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += kPixelsAtOnce) {
    const Range piece = {pixel, std::min(pixels.end, pixel + kPixelsAtOnce)};
    kernels.pack(grad + pixel * shape.groups + channels.begin, shape.groups, piece.size(), channels.size(), panels);
    strip.taps = strip.panel_depth = piece.size();
    strip.accumulate = pixel > pixels.begin;
    for (int64_t tap = 0; tap < taps; tap += strip.rows) {
      strip.rows = NextTileRows(taps - tap);
      for (int r = 0; r < strip.rows; ++r) {
        const int64_t i = (tap + r) / sweep.horizontal.size;
        const int64_t j = (tap + r) % sweep.horizontal.size;
        const Range inside = Inside(sweep.horizontal, j, sweep.width);
        ForEachRowOf(sweep, piece, [&](int64_t done, int64_t image, int64_t y, Range columns) {
          const TapRun run(sweep, image, y, columns, i, j, inside);
          const float** to = &table[done * kTileRows + r];
          int64_t x = 0;
          for (; x < run.inside.begin; ++x) to[x * kTileRows] = zeros;
          for (int64_t from = run.first * shape.groups; x < run.inside.end; ++x, from += step) {
            to[x * kTileRows] = input + from;
          }
          for (; x < columns.size(); ++x) to[x * kTileRows] = zeros;
        });
      }
      strip.c = sums + tap * shape.groups + channels.begin;
      kernels.multiply_depthwise(strip, nothing);
    }
  }
}

}  // namespace

absl::Status DenseWeightGradient(const Processor& processor, const Convolution& shape, const float* input,
                                 const float* grad, float* out) {
  const Sweep& sweep = shape.sweep;
  const int64_t depth = shape.batch * sweep.out_height * sweep.out_width;
  const int64_t columns = sweep.vertical.size * sweep.horizontal.size * RoundUp(shape.channels, processor.isa->lanes);
  const Gemm gemm = {.batch = shape.groups,
                     .rows = shape.out_channels,
                     .columns = columns,
                     .depth = depth,
                     .a = {grad, shape.out_channels * depth, depth, 1},
                     .c = out,
                     .c_batch_stride = shape.out_channels * columns,
                     .c_row_stride = columns};
  return PackedGemm(processor, gemm, PixelPacker(*processor.isa, shape, input));
}

absl::Status DepthwiseWeightGradient(const Processor& processor, const Convolution& shape, const float* input,
                                     const float* grad, float* out) {
  // Slices of the pixels have sums of their own. Their number depends on the shape alone, and so do the bits.
  constexpr int64_t kMaxSlices = 128;
  const int64_t pixels = shape.batch * shape.sweep.out_height * shape.sweep.out_width;
  const int64_t taps = shape.sweep.vertical.size * shape.sweep.horizontal.size;
  const int64_t slices = std::min(kMaxSlices, CeilDiv(pixels, 2 * kPixelsAtOnce));
  const int64_t blocks = CeilDiv(shape.groups, kChannelsAtOnce);
  const int64_t size = taps * shape.groups;
  const int parts = processor.PartsFor(pixels * size, 1 << 16);
  constexpr int64_t kPanelsSize = kPixelsAtOnce * kChannelsAtOnce;
  MYDEV_ASSIGN_OR_RETURN(float* panels, Scratch(parts * kPanelsSize + slices * size + shape.groups));
  float* const sums = panels + parts * kPanelsSize;
  float* const zeros = sums + slices * size;
  std::fill_n(zeros, shape.groups, 0.F);
  const Kernels& kernels = processor.isa->float32();
  processor.run(parts, [&](int part) {
    const Range tasks = Share(slices * blocks, part, parts);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      SumDepthwise(*kernels.gemm, shape, input, grad, zeros, Share(pixels, task / blocks, slices),
                   Share(shape.groups, task % blocks, blocks, kMaxPanelWidth), panels + part * kPanelsSize,
                   sums + task / blocks * size);
    }
  });
  processor.ForEachShare(size, slices, [&](Range share) {
    float* total = sums + share.begin;
    for (int64_t slice = 1; slice < slices; ++slice) {
      kernels.pointwise->arithmetic(Arithmetic::kAdd, total, total + slice * size, 1, total, share.size());
    }
  });
  CopyTransposed(processor, {sums, 0, 1, shape.groups}, 1, shape.groups, taps, out);
  return absl::OkStatus();
}

}  // namespace mydev::host
