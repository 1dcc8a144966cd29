// grid_sample and its gradients, as functions for the elementwise loop. Each call takes all channels of one point.
#pragma once

#include "csrc/cuda/kernels/atomic.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/spatial/cubic.cuh"
#include "csrc/cuda/spatial/grid_sample_params.h"

namespace mydev::device {

// A coordinate in pixels, and its derivative by the grid's coordinate.
template <class R>
struct Pixel {
  R place;
  R slope;
};

template <class R>
MYDEV_INLINE Pixel<R> bring_inside(Pixel<R> pixel, int size, const GridSampling& sampling) {
  if (sampling.outside == Outside::kZeros) return pixel;
  if (sampling.outside == Outside::kReflection) {
    const R edge = sampling.align_corners ? R(0) : R(-0.5);
    const R span = sampling.align_corners ? size - 1 : size;
    const R distance = abs(pixel.place - edge);
    const R crossings = ::floor(distance / span);
    const R rest = distance - crossings * span;
    const bool mirrored = crossings != 2 * ::floor(crossings / 2);
    pixel = {edge + (mirrored ? span - rest : rest), mirrored != (pixel.place < edge) ? -pixel.slope : pixel.slope};
  }
  // NaN, as from a span of zero, goes to 0.
  if (!(pixel.place > 0)) return {0, 0};
  return pixel.place < size - 1 ? pixel : Pixel<R>{R(size - 1), 0};
}

// The pixels that one axis reads.
template <class R, int kTaps>
struct Taps {
  int index[kTaps];  // Negative outside the input.
  R weight[kTaps];
  R slope[kTaps];

  MYDEV_INLINE void set(R coordinate, int size, const GridSampling& sampling) {
    const R span = sampling.align_corners ? size - 1 : size;
    Pixel<R> pixel{sampling.align_corners ? (coordinate + 1) / 2 * span : ((coordinate + 1) * span - 1) / 2, span / 2};
    if (kTaps < 4) pixel = bring_inside(pixel, size, sampling);
    const R below = kTaps == 1 ? ::rint(pixel.place) : ::floor(pixel.place);
    const R fraction = pixel.place - below;
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      R place = below + k;
      if constexpr (kTaps == 1) {
        weight[k] = 1;
        slope[k] = 0;
      } else if constexpr (kTaps == 2) {
        weight[k] = k == 0 ? 1 - fraction : fraction;
        slope[k] = k == 0 ? -pixel.slope : pixel.slope;
      } else {
        place = bring_inside(Pixel<R>{place - 1, 0}, size, sampling).place;
        weight[k] = cubic_weight(fraction + (1 - k), R(kCubicSlope));
        slope[k] = cubic_weight_derivative(fraction + (1 - k), R(kCubicSlope)) * pixel.slope;
      }
      index[k] = place >= 0 && place < size ? ::min(static_cast<int>(place), size - 1) : -1;
    }
  }
};

template <class R, int kTaps, int kRank>
struct Neighbourhood {
  const GridSampling& sampling;
  Taps<R, kTaps> axes[kRank];

  MYDEV_INLINE Neighbourhood(const auto* point, const GridSampling& sampling) : sampling(sampling) {
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      axes[axis].set(load(point + axis * sampling.grid_axis_stride), sampling.sizes[axis], sampling);
    }
  }

  // Calls visit(offset, weight, slopes) for each pixel inside the input, with the weight's derivative by each axis.
  MYDEV_INLINE void for_each(auto visit) const {
#pragma unroll
    for (int pixel = 0; pixel < kTaps * kTaps * (kRank == 3 ? kTaps : 1); ++pixel) {
      bool inside = true;
      int64_t offset = 0;
      R weight = 1;
      R slopes[kRank];
#pragma unroll
      for (int axis = 0, digits = pixel; axis < kRank; ++axis, digits /= kTaps) {
        const int k = digits % kTaps;
        inside = inside && axes[axis].index[k] >= 0;
        offset += axes[axis].index[k] * sampling.strides[axis];
#pragma unroll
        for (int earlier = 0; earlier < axis; ++earlier) slopes[earlier] *= axes[axis].weight[k];
        slopes[axis] = weight * axes[axis].slope[k];
        weight *= axes[axis].weight[k];
      }
      if (inside) visit(offset, weight, slopes);
    }
  }
};

template <int kTaps, int kRank, class T>
MYDEV_INLINE void grid_sample(T* out, const T* input, const T* point, const GridSampling& sampling) {
  using R = Compute<T>;
  const Neighbourhood<R, kTaps, kRank> pixels(point, sampling);
#pragma unroll 1
  for (int64_t channel = 0; channel < sampling.channels; ++channel) {
    const T* plane = input + channel * sampling.input_channel_stride;
    R sum = 0;
    pixels.for_each([&](int64_t offset, R weight, const R*) { sum += weight * load(plane + offset); });
    out[channel * sampling.output_channel_stride] = cast<T>(sum);
  }
}

// `grad_input` has the strides of `input`, and `grad_point` is contiguous.
template <int kTaps, int kRank, class T>
MYDEV_INLINE void grid_sample_backward(const T* grad, const T* input, const T* point, Compute<T>* grad_input,
                                       T* grad_point, const GridSampling& sampling) {
  using R = Compute<T>;
  const Neighbourhood<R, kTaps, kRank> pixels(point, sampling);
  R totals[kRank] = {};
#pragma unroll 1
  for (int64_t channel = 0; channel < sampling.channels; ++channel) {
    const R incoming = load(grad + channel * sampling.output_channel_stride);
    const int64_t plane = channel * sampling.input_channel_stride;
    pixels.for_each([&](int64_t offset, R weight, const R* slopes) {
      if (sampling.wants_grad_input) atomic_add(grad_input + plane + offset, weight * incoming);
      if constexpr (kTaps > 1) {
        const R product = incoming * load(input + plane + offset);
#pragma unroll
        for (int axis = 0; axis < kRank; ++axis) totals[axis] += slopes[axis] * product;
      }
    });
  }
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) grad_point[axis] = cast<T>(totals[axis]);
}

}  // namespace mydev::device
