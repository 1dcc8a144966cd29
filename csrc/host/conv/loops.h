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

// With kInside, no tap falls on the padding to the left or right.
template <class V, int kStep, bool kInside>
void ConvolvePlaneVector(const float* plane, const Sweep& sweep, const float* filter, float bias, int64_t out_y,
                         int64_t out_x, float* out) {
  const Window& down = sweep.vertical;
  const Window& across = sweep.horizontal;
  const int64_t row_step = down.stride * sweep.width;
  Vec<V> sums[kPlaneRows];
  MYDEV_UNROLL for (int r = 0; r < kPlaneRows; ++r) sums[r] = V::Broadcast(bias);
  for (int64_t i = 0, y = out_y * down.stride - down.padding; i < down.size; ++i, y += down.dilation) {
    const auto add_taps = [&](auto has_row) __attribute__((always_inline)) {
      for (int64_t j = 0, x = out_x * kStep - across.padding; j < across.size; ++j, x += across.dilation) {
        const StridedLoad<V, kStep> masked(Lanes<V>::Clamp((kStep - 1 - x) / kStep),
                                           Lanes<V>::Clamp((sweep.width - x + kStep - 1) / kStep));
        const Vec<V> weight = V::Broadcast(filter[i * across.size + j]);
        const float* row = plane + y * sweep.width + x;
        MYDEV_UNROLL for (int r = 0; r < kPlaneRows; ++r, StepRow(row, row_step)) {
          const Vec<V> input = !has_row(r)  ? Vec<V>{}
                               : !kInside   ? masked(row)
                               : kStep == 1 ? Load<V>(row)
                                            : V::EvenLanes(Load<V>(row), Load<V>(row + V::kLanes));
          sums[r] = V::MultiplyAdd(input, weight, sums[r]);
          V::KeepInRegister(sums[r]);
        }
      }
    };
    if (y >= 0 && y + (kPlaneRows - 1) * down.stride < sweep.height) {
      add_taps([](int /*r*/) { return true; });
    } else {
      add_taps([&](int r) { return static_cast<uint64_t>(y + r * down.stride) < static_cast<uint64_t>(sweep.height); });
    }
  }
  const int64_t rows = sweep.out_height - out_y;
  const int64_t out_width = sweep.out_width;
  out += out_y * out_width + out_x;
  MYDEV_UNROLL for (int r = 0; r < kPlaneRows; ++r, StepRow(out, out_width)) {
    if (r < rows) Store<V>(out, sums[r]);
  }
}

template <class V, int kStep = 1>
void ConvolvePlane(const float* plane, const Sweep& sweep, const float* filter, float bias, int64_t first_row,
                   float* out) {
  const Window& across = sweep.horizontal;
  if (across.stride != kStep) return ConvolvePlane<V, 2>(plane, sweep, filter, bias, first_row, out);
  const int64_t reach = (across.size - 1) * across.dilation + V::kLanes * kStep;
  for (int64_t next = 0; next < sweep.out_width; next += V::kLanes) {
    const int64_t x = Min(next, sweep.out_width - V::kLanes);  // The last vector overlaps the one before.
    const int64_t left = x * kStep - across.padding;
    if (left >= 0 && left + reach <= sweep.width) {
      ConvolvePlaneVector<V, kStep, true>(plane, sweep, filter, bias, first_row, x, out);
    } else {
      ConvolvePlaneVector<V, kStep, false>(plane, sweep, filter, bias, first_row, x, out);
    }
  }
}

template <class V, class T>
inline constexpr ConvKernels kConvKernels = {
    .im2col = CopyPatches<V, T>,
    .convolve_plane = ConvolvePlane<V>,
};

}  // namespace mydev::host
