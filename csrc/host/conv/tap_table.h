// Walks the pixels of a convolution's output, and finds the input's pixel under each tap, as a Strip wants them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "csrc/host/conv/direct.h"
#include "csrc/host/conv/im2col.h"

namespace mydev::host {

class TapTable {
 public:
  // `zeros` is a pixel that stands for the padding.
  TapTable(const DirectConvolution& convolution, const float* zeros)
      : input_(convolution.input),
        zeros_(zeros),
        pixel_size_(convolution.groups * convolution.channels),
        sweep_(Flattened(convolution.sweep, convolution.batch)),
        inside_rows_(WhollyInside(sweep_.vertical, sweep_.height, sweep_.out_height)),
        inside_columns_(WhollyInside(sweep_.horizontal, sweep_.width, sweep_.out_width)) {
    const Window& across = sweep_.horizontal;
    for (int64_t i = 0; i < sweep_.vertical.size; ++i) {
      for (int64_t j = 0; j < across.size; ++j) {
        offsets_[i * across.size + j] =
            (i * sweep_.vertical.dilation * sweep_.width + j * across.dilation) * pixel_size_;
      }
    }
  }

  void MoveTo(int64_t pixel) {
    x_ = pixel % sweep_.out_width;
    y_ = pixel / sweep_.out_width % sweep_.out_height;
    image_ = pixel / sweep_.out_width / sweep_.out_height;
    serves_ = {};
  }

  // For the next `rows` pixels. Returns what to add to each of the table's pointers.
  int64_t Advance(int rows) {
    if (x_ + rows <= serves_.end) {
      const int64_t offset = (x_ - serves_.begin) * step();
      Step(rows);
      return offset;
    }
    serves_ = rows == kTileRows ? InsideFrom(x_, rows) : Range{};
    for (int r = 0; r < rows; ++r, Step(1)) Fill(r);
    return 0;
  }

  // The same for a SlideKernel, and the pixels from `x` on in this row.
  int64_t Slide(int64_t x, int rows) {
    if (x + rows <= serves_.end) return (x - serves_.begin) * step();
    serves_ = InsideFrom(x, rows);
    const Window& across = sweep_.horizontal;
    for (int64_t i = 0; i < sweep_.vertical.size; ++i) {
      FillLine(i, x, (rows - 1) * across.stride + across.size, &pointers_[i * kMaxSlideSpan], 1);
    }
    return 0;
  }

  const float* const* pointers() const { return pointers_.data(); }
  // From one pixel's taps to its neighbour's.
  int64_t step() const { return sweep_.horizontal.stride * pixel_size_; }

 private:
  static Sweep Flattened(Sweep sweep, int64_t batch) {
    const int64_t pixels = batch * sweep.height * sweep.width;
    return sweep.IsIdentity() ? Sweep{1, pixels, 1, pixels, sweep.vertical, sweep.horizontal} : sweep;
  }

  static Range WhollyInside(const Window& window, int64_t size, int64_t outputs) {
    const Range first = Inside(window, 0, size);
    const Range last = Inside(window, window.size - 1, size);
    return {std::max(first.begin, last.begin), std::min({first.end, last.end, outputs})};
  }

  // The rest of this row that meets no padding, if that has `count` pixels from `x` on.
  Range InsideFrom(int64_t x, int64_t count) const {
    const bool is_inside = y_ >= inside_rows_.begin && y_ < inside_rows_.end && x >= inside_columns_.begin &&
                           x + count <= inside_columns_.end;
    return is_inside ? Range{x, inside_columns_.end} : Range{};
  }

  void Step(int pixels) {
    x_ += pixels;
    if (x_ < sweep_.out_width) return;
    x_ = 0;
    serves_ = {};
    if (++y_ < sweep_.out_height) return;
    y_ = 0;
    ++image_;
  }

  int64_t Top() const { return y_ * sweep_.vertical.stride - sweep_.vertical.padding; }
  int64_t Left(int64_t x) const { return x * sweep_.horizontal.stride - sweep_.horizontal.padding; }
  int64_t Offset(int64_t y, int64_t x) const { return ((image_ * sweep_.height + y) * sweep_.width + x) * pixel_size_; }

  void Fill(int row) {
    const int64_t lines = sweep_.vertical.size;
    const int64_t size = sweep_.horizontal.size;
    if (InsideFrom(x_, 1).size() > 0) {
      const float* corner = input_ + Offset(Top(), Left(x_));
      for (int64_t tap = 0; tap < lines * size; ++tap) pointers_[tap * kTileRows + row] = corner + offsets_[tap];
      return;
    }
    for (int64_t i = 0; i < lines; ++i) FillLine(i, x_, size, &pointers_[i * size * kTileRows + row], kTileRows);
  }

  void FillLine(int64_t line, int64_t out_x, int64_t count, const float** to, int64_t to_step) const {
    const int64_t y = Top() + line * sweep_.vertical.dilation;
    const uint64_t width = y >= 0 && y < sweep_.height ? sweep_.width : 0;
    const int64_t x_step = sweep_.horizontal.dilation;
    const int64_t offset_step = x_step * pixel_size_;
    const float* const input = input_;
    const float* const zeros = zeros_;
    for (int64_t x = Left(out_x), offset = Offset(y, x); count > 0; --count, x += x_step, offset += offset_step) {
      *to = static_cast<uint64_t>(x) < width ? input + offset : zeros;
      to += to_step;
    }
  }

  const float* input_;
  const float* zeros_;
  int64_t pixel_size_;
  Sweep sweep_;
  Range inside_rows_;
  Range inside_columns_;
  int64_t image_ = 0;
  int64_t y_ = 0;
  int64_t x_ = 0;
  // A table with no padding serves further along its row, from where it was filled.
  Range serves_ = {};
  std::array<int64_t, kMaxDirectTaps> offsets_;
  // A SlideKernel has at least three taps in each row.
  std::array<const float*, kMaxDirectTaps * std::max(kTileRows, kMaxSlideSpan / 3)> pointers_;
};

}  // namespace mydev::host
