#pragma once

#include <cstdint>

#include "csrc/host/conv/kernels.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// Masked stores are slow on AMD's processors. So the first run of a vector writes all of it, and the others are merged
// in.
template <class V, int kStep, class T>
void CopyRun(const T* from, int64_t plane_size, int64_t planes, const PatchRun& run, float* to, int64_t to_stride) {
  const int shift = run.destination % V::kLanes;
  const StridedLoad<V, kStep> load(run.first + shift, run.last + shift);
  if (shift == 0) {
    for (int64_t plane = 0; plane < planes; ++plane) Store<V>(to + plane * to_stride, load(from + plane * plane_size));
    return;
  }
  const auto is_earlier = LaneNumbers<V>() < shift;
  for (int64_t plane = 0; plane < planes; ++plane) {
    float* vector = to - shift + plane * to_stride;
    Store<V>(vector, is_earlier ? Load<V>(vector) : load(from - shift * kStep + plane * plane_size));
  }
}

template <class V, class T>
void CopyPatches(const void* image, int64_t plane_size, int64_t planes, const PatchRun* runs, int64_t run_count,
                 int64_t step, float* out, int64_t out_stride) {
  for (const PatchRun* run = runs; run != runs + run_count; ++run) {
    const T* from = static_cast<const T*>(image) + run->source;
    float* to = out + run->destination;
    if (step == 1) {
      CopyRun<V, 1>(from, plane_size, planes, *run, to, out_stride);
    } else if (step == 2) {
      CopyRun<V, 2>(from, plane_size, planes, *run, to, out_stride);
    } else {
      for (int64_t plane = 0; plane < planes; ++plane, from += plane_size, to += out_stride) {
        // The micro-kernel reads the spare lanes too, and stale subnormals there would slow it down.
        for (int lane = 0; lane < V::kLanes - run->destination % V::kLanes; ++lane) {
          to[lane] = lane >= run->first && lane < run->last ? static_cast<float>(from[lane * step]) : 0;
        }
      }
    }
  }
}

template <class V, int kStep>
void ConvolvePlaneVector(const float* plane, const Sweep& sweep, const float* filter, float bias, int64_t out_y,
                         int64_t out_x, float* out) {
  const Window down = sweep.vertical;
  const Window across = sweep.horizontal;
  const int64_t width = sweep.width;
  const uint64_t height = sweep.height;
  Vec<V> sums[kPlaneRows];
  MYDEV_UNROLL for (Vec<V>& sum : sums) sum = V::Broadcast(bias);
  for (int64_t j = 0; j < across.size; ++j) {
    const int64_t x = out_x * kStep - across.padding + j * across.dilation;
    const StridedLoad<V, kStep> load(Lanes<V>::Clamp((kStep - 1 - x) / kStep),
                                     Lanes<V>::Clamp((width - x + kStep - 1) / kStep));
    for (int64_t i = 0; i < down.size; ++i) {
      const Vec<V> weight = V::Broadcast(filter[i * across.size + j]);
      int64_t y = out_y * down.stride - down.padding + i * down.dilation;
      const float* row = plane + y * width + x;
      MYDEV_UNROLL for (int r = 0; r < kPlaneRows; ++r, y += down.stride, StepRow(row, down.stride * width)) {
        sums[r] = V::MultiplyAdd(static_cast<uint64_t>(y) < height ? load(row) : Vec<V>{}, weight, sums[r]);
      }
    }
  }
  MYDEV_UNROLL for (int r = 0; r < kPlaneRows; ++r) {
    if (out_y + r < sweep.out_height) Store<V>(out + (out_y + r) * sweep.out_width + out_x, sums[r]);
  }
}

template <class V>
void ConvolvePlane(const float* plane, const Sweep& sweep, const float* filter, float bias, int64_t first_row,
                   float* out) {
  const auto convolve = sweep.horizontal.stride == 1 ? ConvolvePlaneVector<V, 1> : ConvolvePlaneVector<V, 2>;
  // The last vector overlaps the one before.
  for (int64_t x = 0; x < sweep.out_width; x += V::kLanes) {
    convolve(plane, sweep, filter, bias, first_row, Min(x, sweep.out_width - V::kLanes), out);
  }
}

template <class V, class T>
inline constexpr ConvKernels kConvKernels = {
    .im2col = CopyPatches<V, T>,
    .convolve_plane = ConvolvePlane<V>,
};

}  // namespace mydev::host
