#include "csrc/host/conv/im2col.h"

#include <algorithm>
#include <array>

#include "csrc/host/conv/kernels.h"

namespace mydev::host {
namespace {

// Consecutive pixels of one output row, at most a vector of them.
struct Stretch {
  int64_t y;
  int64_t x;
  int16_t destination;
  int16_t length;
};

}  // namespace

Range Inside(const Window& window, int64_t tap, int64_t size) {
  const int64_t offset = tap * window.dilation - window.padding;
  const auto outputs_below = [&](int64_t limit) {
    return CeilDiv(std::max<int64_t>(0, limit - offset), window.stride);
  };
  return {outputs_below(0), outputs_below(size)};
}

void Im2col::Copy(int64_t batch, Range depth, Range pixels, float* out, int64_t out_stride) const {
  const Window& down = sweep_.vertical;
  const Window& across = sweep_.horizontal;
  std::array<Stretch, kMaxPanelWidth> stretches;
  int count = 0;
  for (int64_t done = 0, y = pixels.begin / sweep_.out_width, x = pixels.begin % sweep_.out_width;
       done < pixels.size();) {
    const int64_t length = std::min({isa_.lanes - done % isa_.lanes, sweep_.out_width - x, pixels.size() - done});
    stretches[count++] = {y, x, static_cast<int16_t>(done), static_cast<int16_t>(length)};
    done += length;
    x += length;
    if (x == sweep_.out_width) {
      x = 0;
      ++y;
    }
  }

  const TypedPointer image = images_.data + batch * images_.batch_stride;
  const auto im2col = isa_.For(image.dtype).conv->im2col;
  std::array<PatchRun, kMaxPanelWidth> runs;
  const auto copy_tap = [&](int64_t tap, Range channels, int64_t first_row, int64_t row_step) {
    const int64_t i = tap / across.size;
    const int64_t j = tap % across.size;
    const Range inside = Inside(across, j, sweep_.width);
    for (int n = 0; n < count; ++n) {
      const Stretch& stretch = stretches[n];
      const int64_t y = stretch.y * down.stride - down.padding + i * down.dilation;
      const int64_t limit = y >= 0 && y < sweep_.height ? stretch.length : 0;
      runs[n] = {.source = y * sweep_.width + stretch.x * across.stride - across.padding + j * across.dilation,
                 .destination = stretch.destination,
                 .first = static_cast<int16_t>(std::clamp<int64_t>(inside.begin - stretch.x, 0, limit)),
                 .last = static_cast<int16_t>(std::clamp<int64_t>(inside.end - stretch.x, 0, limit))};
    }
    im2col((image + channels.begin * plane_size()).data, plane_size(), channels.size(), runs.data(), count,
           across.stride, out + (first_row - depth.begin) * out_stride, row_step * out_stride);
  };
  if (order_ == PatchOrder::kTapsInner) {
    for (int64_t k = depth.begin; k < std::min(depth.end, depth.begin + taps()); ++k) {
      copy_tap(k % taps(), {k / taps(), k / taps() + CeilDiv(depth.end - k, taps())}, k, taps());
    }
    return;
  }
  for (int64_t k = depth.begin; k < depth.end;) {
    const int64_t first = k % images_.channels;
    const Range channels = {first, std::min(images_.channels, first + depth.end - k)};
    copy_tap(k / images_.channels, channels, k, 1);
    k += channels.size();
  }
}

void Im2col::Pack(const Block& block, float* panels) const {
  const int64_t width = isa_.panel_width;
  for (int64_t j = block.columns.begin; j < block.columns.end; j += width) {
    const Range pixels = {j, std::min(block.columns.end, j + width)};
    float* panel = panels + (j - block.columns.begin) * block.depth.size();
    Copy(block.batch, block.depth, pixels, panel, width);
  }
}

Prefetcher Im2col::Footprint(const Block& block) const {
  // With rows much longer than a block, most of them would be fetched in vain.
  if (sweep_.out_width > 4 * block.columns.size()) return {};
  const Window& down = sweep_.vertical;
  const auto row_of = [&](int64_t pixel, int64_t offset) {
    return std::clamp<int64_t>(pixel / sweep_.out_width * down.stride - down.padding + offset, 0, sweep_.height - 1);
  };
  const int64_t reach = (down.size - 1) * down.dilation;
  const int64_t top = row_of(block.columns.begin, std::min<int64_t>(reach, 0));
  const int64_t bottom = row_of(block.columns.end - 1, std::max<int64_t>(reach, 0));
  // With channels inner, the first tap visits them all.
  const int64_t rows_per_channel = order_ == PatchOrder::kTapsInner ? taps() : 1;
  const int64_t channel = block.depth.begin / rows_per_channel;
  if (channel >= images_.channels) return {};
  const TypedPointer first =
      images_.data + (block.batch * images_.batch_stride + channel * plane_size() + top * sweep_.width);
  return {.row = first.data,
          .row_bytes = first.Bytes(plane_size()),
          .rows = std::min(images_.channels, CeilDiv(block.depth.end, rows_per_channel)) - channel,
          .lines_per_row = CeilDiv(first.Bytes((bottom + 1 - top) * sweep_.width), kCacheLine)};
}

void TransposedIm2col::Pack(const Block& block, float* panels) const {
  constexpr int64_t kSide = kMaxPanelWidth;
  alignas(64) std::array<float, kSide * kSide> square;
  const int64_t width = isa_.panel_width;
  for (int64_t j = block.columns.begin; j < block.columns.end; j += kSide) {
    const Range columns = {j, std::min(block.columns.end, j + kSide)};
    for (int64_t k = block.depth.begin; k < block.depth.end;) {
      const int64_t first = k % pixels_;
      const Range pixels = {first, std::min({pixels_, first + kSide, first + block.depth.end - k})};
      patches_.Copy(k / pixels_, columns, pixels, square.data(), kSide);
      for (int64_t i = 0; i < columns.size(); i += width) {
        float* panel = panels + (j + i - block.columns.begin) * block.depth.size();
        isa_.float32().gemm->transpose(&square[i * kSide], kSide, std::min(width, columns.size() - i), pixels.size(),
                                       panel + (k - block.depth.begin) * width, width, /*pad=*/true);
      }
      k += pixels.size();
    }
  }
}

Prefetcher TransposedIm2col::Footprint(const Block& block) const {
  const int64_t first = block.depth.begin % pixels_;
  return patches_.Footprint(
      {block.depth.begin / pixels_, block.columns, {first, std::min(pixels_, first + block.depth.size())}});
}

}  // namespace mydev::host
