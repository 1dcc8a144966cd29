// Loops over sliding windows: convolution patches and pooling.
#pragma once

#include "csrc/host/kernels/simd.h"

namespace mydev::host::MYDEV_SIMD {

// Masked stores are slow on AMD's processors. So the first run of a vector writes all of it, and the others are merged
// in.
template <int kStep>
void CopyRun(const float* from, int64_t plane_size, int64_t planes, const PatchRun& run, float* to, int64_t to_stride) {
  const int shift = run.destination % kLanes;
  const StridedLoad<kStep> load(run.first + shift, run.last + shift);
  if (shift == 0) {
    for (int64_t plane = 0; plane < planes; ++plane) Store(to + plane * to_stride, load(from + plane * plane_size));
    return;
  }
  const auto is_earlier = LaneNumbers() < shift;
  for (int64_t plane = 0; plane < planes; ++plane) {
    float* vector = to - shift + plane * to_stride;
    Store(vector, is_earlier ? Load(vector) : load(from - shift * kStep + plane * plane_size));
  }
}

inline void CopyPatches(const float* image, int64_t plane_size, int64_t planes, const PatchRun* runs, int64_t run_count,
                        int64_t step, float* out, int64_t out_stride) {
  for (const PatchRun* run = runs; run != runs + run_count; ++run) {
    const float* from = image + run->source;
    float* to = out + run->destination;
    if (step == 1) {
      CopyRun<1>(from, plane_size, planes, *run, to, out_stride);
    } else if (step == 2) {
      CopyRun<2>(from, plane_size, planes, *run, to, out_stride);
    } else {
      for (int64_t plane = 0; plane < planes; ++plane, from += plane_size, to += out_stride) {
        // The tile reads the spare lanes too, and stale subnormals there would slow it down.
        for (int lane = 0; lane < kLanes - run->destination % kLanes; ++lane) {
          to[lane] = lane >= run->first && lane < run->last ? from[lane * step] : 0;
        }
      }
    }
  }
}

// As on the CPU, the first of equal maxima wins, and the last NaN.
template <int kStep>
void MaxPoolVector(const float* plane, const Sweep& sweep, int64_t out_y, int64_t out_x, float* out, int64_t* indices) {
  const Window& down = sweep.vertical;
  const Window& across = sweep.horizontal;
  const int64_t count = Min(kLanes, sweep.out_width - out_x);
  const IntVec offsets = LaneNumbers() * kStep;
  Vec best = Broadcast(-__builtin_inff());
  IntVec best_index = IntVec{} - 1;
  for (int64_t i = 0; i < down.size; ++i) {
    const int64_t y = out_y * down.stride - down.padding + i * down.dilation;
    if (y < 0 || y >= sweep.height) continue;
    for (int64_t j = 0; j < across.size; ++j) {
      const int64_t x = out_x * kStep - across.padding + j * across.dilation;
      const StridedLoad<kStep> load(ClampToLanes((kStep - 1 - x) / kStep),
                                    ClampToLanes((sweep.width - x + kStep - 1) / kStep));
      const Vec value = load(plane + y * sweep.width + x);
      const IntVec column = offsets + static_cast<int32_t>(x);
      const IntVec better =
          (column >= 0) & (column < static_cast<int32_t>(sweep.width)) &
          ((value > best) | (value != value) | (best_index < 0));  // NOLINT(misc-redundant-expression)
      best = better ? value : best;
      best_index = better ? column + static_cast<int32_t>(y * sweep.width) : best_index;
    }
  }
  StoreFirst(out, best, count);
  for (int lane = 0; lane < count; ++lane) indices[lane] = best_index[lane];
}

inline void MaxPool(const float* plane, const Sweep& sweep, float* out, int64_t* indices) {
  const auto pool = sweep.horizontal.stride == 1 ? MaxPoolVector<1> : MaxPoolVector<2>;
  for (int64_t y = 0; y < sweep.out_height; ++y, out += sweep.out_width, indices += sweep.out_width) {
    for (int64_t x = 0; x < sweep.out_width; x += kLanes) pool(plane, sweep, y, x, out + x, indices + x);
  }
}

}  // namespace mydev::host::MYDEV_SIMD
