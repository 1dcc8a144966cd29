// Convolutions whose groups have too few channels to fill a GEMM's tile, depthwise ones above all. Any strides do.
#pragma once

#include "csrc/cuda/kernels/convolution_params.h"
#include "csrc/cuda/kernels/gemm_operand.cuh"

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

// One thread an output. `bias` may be null.
template <class T>
__global__ void __launch_bounds__(kDirectThreads)
    convolve_direct(const __grid_constant__ DirectParams params, const T* bias, int64_t bias_stride) {
  int index = blockIdx.x * kDirectThreads + threadIdx.x;
  if (index >= params.pixels.divisor * params.output_channels.divisor) return;
  const int inner = params.channels_last ? 0 : params.pixels_per_sample.split(index);
  const int channel = params.output_channels.split(index);
  const DirectPixel pixel(params, params.channels_last ? index : index * params.pixels_per_sample.divisor + inner);
  int group = channel;
  const int member = params.outputs_per_group.split(group);

  const DirectTensor& input = params.input;
  const DirectTensor& filter = params.filter;
  const DirectTensor& output = params.output;
  const T* window = static_cast<const T*>(input.data) + pixel.input_offset + group * input.group_stride;
  const T* weights = static_cast<const T*>(filter.data) + group * filter.group_stride + member * filter.outer_stride;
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
