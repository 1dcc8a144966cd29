// The three changes of basis in Winograd's F(2 x 2, 3 x 3). Each is one rule applied down the columns, then along the
// rows, with a tile or a filter in each lane.
#pragma once

#include "csrc/host/kernels/simd.h"

namespace mydev::host::MYDEV_SIMD {

struct Four {
  Vec values[4];
};

inline Four SpreadInput(Vec a, Vec b, Vec c, Vec d) { return {a - c, b + c, c - b, b - d}; }

inline Four SpreadFilter(Vec a, Vec b, Vec c) {
  const Vec ends = (a + c) * 0.5F;
  return {a, MultiplyAdd(b, Broadcast(0.5F), ends), MultiplyAdd(b, Broadcast(-0.5F), ends), c};
}

inline void TransformFilters(const float* taps, int64_t row_step, int64_t column_step, int64_t count, float* out,
                             int64_t out_stride) {
  ForEachChunk(count, [=](auto chunk) {
    Four rows[3];
    MYDEV_UNROLL for (int i = 0; i < 3; ++i) {
      const float* row = taps + i * row_step;
      rows[i] = SpreadFilter(chunk.Read(row), chunk.Read(row + column_step), chunk.Read(row + 2 * column_step));
    }
    MYDEV_UNROLL for (int j = 0; j < 4; ++j) {
      const Four column = SpreadFilter(rows[0].values[j], rows[1].values[j], rows[2].values[j]);
      MYDEV_UNROLL for (int i = 0; i < 4; ++i) chunk.Write(out + (4 * i + j) * out_stride, column.values[i]);
    }
  });
}

// A run is stored as a whole vector. What spills over is overwritten by the next run, or the next plane's first.
inline void TransformTiles(const float* image, const Sweep& sweep, int64_t planes, const TileRun* runs, int run_count,
                           float* panels, int64_t panel_size, int64_t out_stride) {
  constexpr int kOffsets[] = {0, kLanes, 2, kLanes + 2};
  Mask masks[kMaxPanelWidth][4];
  for (int n = 0; n < run_count; ++n) {
    const int64_t x = runs[n].x - sweep.horizontal.padding;
    MYDEV_UNROLL for (int i = 0; i < 4; ++i) {
      masks[n][i] = Lanes(ClampToLanes(-x - kOffsets[i]), ClampToLanes(sweep.width - x - kOffsets[i]));
    }
  }
  const int64_t height = sweep.height, width = sweep.width;
  const int64_t top = sweep.vertical.padding;
  image -= sweep.horizontal.padding;
  for (int64_t plane = 0; plane < planes; ++plane, image += height * width, panels += kPanelWidth) {
    for (int n = 0; n < run_count; ++n) {
      const TileRun& run = runs[n];
      Four rows[4];
      MYDEV_UNROLL for (int i = 0; i < 4; ++i) {
        const int64_t y = run.y - top + i;
        if (y < 0 || y >= height) {
          rows[i] = {};
          continue;
        }
        const float* from = image + run.input + y * width + run.x;
        Vec parts[4];
        MYDEV_UNROLL for (int j = 0; j < 4; ++j) parts[j] = Load(from + kOffsets[j], masks[n][j]);
        rows[i] = SpreadInput(EvenLanes(parts[0], parts[1]), OddLanes(parts[0], parts[1]),
                              EvenLanes(parts[2], parts[3]), OddLanes(parts[2], parts[3]));
      }
      float* to = panels + run.column / kPanelWidth * panel_size + run.column % kPanelWidth;
      MYDEV_UNROLL for (int j = 0; j < 4; ++j) {
        const Four column = SpreadInput(rows[0].values[j], rows[1].values[j], rows[2].values[j], rows[3].values[j]);
        MYDEV_UNROLL for (int i = 0; i < 4; ++i) Store(to + (4 * i + j) * out_stride, column.values[i]);
      }
    }
  }
}

inline bool UntransformTiles(const float* products, int64_t stride, const Sweep& sweep, int64_t planes,
                             const TileRun* runs, int run_count, const float* bias, float* out) {
  const int64_t height = sweep.out_height, width = sweep.out_width;
  Vec poison = {};
  for (int64_t plane = 0; plane < planes; ++plane, products += kMaxPanelWidth, out += height * width) {
    const Vec shift = Broadcast(bias != nullptr ? bias[plane] : 0);
    for (const TileRun* run = runs; run != runs + run_count; ++run) {
      const Mask present = FirstLanes(run->length);
      Four halves[2];
      MYDEV_UNROLL for (int j = 0; j < 4; ++j) {
        Vec m[4];
        MYDEV_UNROLL for (int i = 0; i < 4; ++i) m[i] = Load(products + (4 * i + j) * stride + run->column, present);
        halves[0].values[j] = m[0] + m[1] + m[2];
        halves[1].values[j] = m[1] - m[2] - m[3];
      }
      const int64_t count = Min(2 * run->length, width - run->x);
      MYDEV_UNROLL for (int i = 0; i < 2; ++i) {
        if (run->y + i >= height) break;
        const Vec* m = halves[i].values;
        const Vec even = m[0] + m[1] + m[2], odd = m[1] - m[2] - m[3];
        poison = MultiplyAdd(even + odd, Vec{}, poison);
        float* to = out + run->output + (run->y + i) * width + run->x;
        StoreFirst(to, ZipLow(even, odd) + shift, count);
        if (count > kLanes) StoreFirst(to + kLanes, ZipHigh(even, odd) + shift, count - kLanes);
      }
    }
  }
  return Sum(poison) == 0;
}

}  // namespace mydev::host::MYDEV_SIMD
