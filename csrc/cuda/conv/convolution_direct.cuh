// Convolutions whose groups have too few channels to fill a GEMM's tile, depthwise ones above all. Any strides do.
#pragma once

#include "csrc/cuda/conv/convolution_params.h"
#include "csrc/cuda/gemm/gemm_operand.cuh"

namespace mydev::device {

// An output pixel, and where its window starts.
struct DirectPixel {
  int start[3];
  int64_t input_offset = 0;
  int64_t output_offset = 0;

  MYDEV_INLINE DirectPixel(const DirectParams& params, int index) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = params.axes[i];
      const int position = axis.positions.split(index);
      start[i] = position * axis.stride - axis.padding;
      input_offset += start[i] * axis.input_stride;
      output_offset += position * params.output.strides[i];
    }
    input_offset += index * params.input.outer_stride;
    output_offset += index * params.output.outer_stride;
  }

  MYDEV_INLINE bool is_inside(const DirectParams& params, int axis, int tap) const {
    return static_cast<uint32_t>(start[axis] + tap * params.axes[axis].dilation) < params.axes[axis].input_size;
  }
};

MYDEV_INLINE int64_t tap_stride(const WindowAxis& axis) { return axis.dilation * axis.input_stride; }

// The filter of an output channel.
template <class T>
MYDEV_INLINE const T* filter_of(const DirectParams& params, int channel) {
  const int member = params.outputs_per_group.split(channel);
  return static_cast<const T*>(params.filter.data) + channel * params.filter.group_stride +
         member * params.filter.outer_stride;
}

// Writes one output. Taps outside the input are skipped, not multiplied by zero. `bias` may be null.
template <class T>
MYDEV_INLINE void convolve_pixel(const DirectParams& params, const DirectPixel& pixel, int channel, const T* bias,
                                 int64_t bias_stride) {
  int group = channel;
  const int member = params.outputs_per_group.split(group);

  const DirectTensor& input = params.input;
  const DirectTensor& filter = params.filter;
  const DirectTensor& output = params.output;
  const T* window = static_cast<const T*>(input.data) + pixel.input_offset + group * input.group_stride;
  const T* weights = filter_of<T>(params, channel);
  Accumulator<T> sum = bias != nullptr ? cast<Accumulator<T>>(bias[channel * bias_stride]) : Accumulator<T>{};
#pragma unroll 1
  for (int c = 0; c < params.inputs_per_group.divisor; ++c) {
#pragma unroll 1
    for (int z = 0; z < params.axes[2].taps.divisor; ++z) {
      if (!pixel.is_inside(params, 2, z)) continue;
#pragma unroll 1
      for (int y = 0; y < params.axes[1].taps.divisor; ++y) {
        if (!pixel.is_inside(params, 1, y)) continue;
        const T* row =
            window + c * input.channel_stride + z * tap_stride(params.axes[2]) + y * tap_stride(params.axes[1]);
        const T* weight_row = weights + c * filter.channel_stride + z * filter.strides[2] + y * filter.strides[1];
#pragma unroll 3
        for (int x = 0; x < params.axes[0].taps.divisor; ++x) {
          if (!pixel.is_inside(params, 0, x)) continue;
          sum += cast<Accumulator<T>>(row[x * tap_stride(params.axes[0])]) *
                 cast<Accumulator<T>>(weight_row[x * filter.strides[0]]);
        }
      }
    }
  }
  static_cast<T*>(output.data)[pixel.output_offset + group * output.group_stride + member * output.channel_stride] =
      cast<T>(sum);
}

// One thread an output.
template <class T>
__global__ void __launch_bounds__(kDirectThreads)
    convolve_direct(const __grid_constant__ DirectParams params, const T* bias, int64_t bias_stride) {
  int index = blockIdx.x * kDirectThreads + threadIdx.x;
  if (index >= params.pixels.divisor * params.output_channels.divisor) return;
  const int inner = params.channels_last ? 0 : params.pixels_per_sample.split(index);
  const int channel = params.output_channels.split(index);
  const DirectPixel pixel(params, params.channels_last ? index : index * params.pixels_per_sample.divisor + inner);
  convolve_pixel(params, pixel, channel, bias, bias_stride);
}

// A GEMM puts zeros where a window leaves the input, and a weight that is not finite makes NaN of them. A block reads
// the filter of one output channel, and only if it holds such a weight computes the channel's border again.
template <class T>
__global__ void __launch_bounds__(kDirectThreads)
    convolve_border(const __grid_constant__ DirectParams params, int entries, const T* bias, int64_t bias_stride) {
  using Sum = Accumulator<T>;
  const T* weights = filter_of<T>(params, blockIdx.x);
  Sum probe{};
#pragma unroll 2
  for (int entry = threadIdx.x; entry < entries; entry += kDirectThreads) {
    int rest = entry;
    int64_t offset = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i) offset += params.axes[i].taps.split(rest) * params.filter.strides[i];
    probe += cast<Sum>(weights[offset + rest * params.filter.channel_stride]) * Sum{};
  }
  if (__syncthreads_and(probe == Sum{})) return;
#pragma unroll 1
  for (int index = threadIdx.x; index < params.pixels.divisor; index += kDirectThreads) {
    const DirectPixel pixel(params, index);
    bool inside = true;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      inside &= pixel.is_inside(params, i, 0) && pixel.is_inside(params, i, params.axes[i].taps.divisor - 1);
    }
    if (!inside) convolve_pixel(params, pixel, blockIdx.x, bias, bias_stride);
  }
}

// The filter's gradient; `params.output` is the output's. A block sums one entry of a few filters over the pixels of
// split blockIdx.y, into partials[split][filter][entry].
template <class T>
__global__ void __launch_bounds__(kDirectThreads)
    convolve_direct_filter_gradient(const __grid_constant__ DirectParams params, int entries, int pixels_per_split,
                                    Accumulator<T>* partials) {
  using Sum = Accumulator<T>;
  const int block_channels = params.channels_last ? kDirectChannelsAbreast : kDirectChannelsApart;
  const int pixel_lanes = kDirectThreads / block_channels;
  const int pixel_lane = params.channels_last ? threadIdx.x / 32 : threadIdx.x % 32;
  const int channel =
      blockIdx.x / entries * block_channels + (params.channels_last ? threadIdx.x % 32 : threadIdx.x / 32);
  const bool has_channel = channel < params.output_channels.divisor;
  int group = channel;
  const int member = params.outputs_per_group.split(group);

  const int entry = blockIdx.x % entries;
  int input_channel = entry;
  int taps[3];
  const T* input = static_cast<const T*>(params.input.data) + group * params.input.group_stride;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    taps[i] = params.axes[i].taps.split(input_channel);
    input += taps[i] * tap_stride(params.axes[i]);
  }
  input += input_channel * params.input.channel_stride;
  const T* gradient = static_cast<const T*>(params.output.data) + group * params.output.group_stride +
                      member * params.output.channel_stride;

  Sum sum{};
  const int begin = blockIdx.y * pixels_per_split;
  const int end = has_channel ? ::min(begin + pixels_per_split, params.pixels.divisor) : 0;
#pragma unroll 2
  for (int index = begin + pixel_lane; index < end; index += pixel_lanes) {
    const DirectPixel pixel(params, index);
    if (pixel.is_inside(params, 0, taps[0]) && pixel.is_inside(params, 1, taps[1]) &&
        pixel.is_inside(params, 2, taps[2])) {
      sum += cast<Sum>(input[pixel.input_offset]) * cast<Sum>(gradient[pixel.output_offset]);
    }
  }

  __shared__ Sum sums[kDirectThreads];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (pixel_lane != 0 || !has_channel) return;
  for (int lane = 1; lane < pixel_lanes; ++lane) sum += sums[threadIdx.x + lane * (params.channels_last ? 32 : 1)];
  partials[(int64_t{blockIdx.y} * params.output_channels.divisor + channel) * entries + entry] = sum;
}

}  // namespace mydev::device
