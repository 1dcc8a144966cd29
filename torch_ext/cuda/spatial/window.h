// What pooling, padding, upsampling and folding share. An op of rank r has tensors of [batch,] channels and r axes.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/cuda/spatial/window.h"

namespace torch_mydev {

// Checks that the dimensions before the axes agree.
mydev::cuda::AxisList AxesOf(const at::Tensor& input, const at::Tensor& output, int rank);

// An argument that gives one value for each axis, or one for all.
int32_t ForAxis(at::IntArrayRef values, size_t axis);

// Sets the windows of the axes. No strides means the kernel's sizes.
void Slide(mydev::cuda::AxisList& axes, at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
           at::IntArrayRef dilation);

// The memory format of results: a batched input passes on its own.
at::MemoryFormat FormatOf(const at::Tensor& input, int rank);

// Uninitialised, with the dtype and leading sizes of `input`, and these sizes for its axes.
at::Tensor NewWithAxes(const at::Tensor& input, at::IntArrayRef axis_sizes, at::MemoryFormat format);

void Resample(const at::Tensor& out, const at::Tensor& source, const mydev::cuda::WindowType& window,
              mydev::cuda::Pass pass, const mydev::cuda::AxisList& axes);

}  // namespace torch_mydev
