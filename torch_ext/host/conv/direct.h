// Convolutions of channels-last images, for eager ops and compiled graphs.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/host/conv/direct.h"

namespace torch_mydev::host {

inline constexpr at::MemoryFormat kChannelsLast = at::MemoryFormat::ChannelsLast;

// Whether the direct kernels take weights of these four sizes, and fill enough of their lanes.
bool SuitsDirectConvolution(at::IntArrayRef weight_sizes, int64_t groups);

// How many outputs a window has over `size` inputs, with `end_padding` after them. Zero if it is not valid.
int64_t OutputCount(const mydev::host::Window& window, int64_t size, int64_t end_padding);

// Copies only an image that is not in that layout.
at::Tensor WithChannelsLast(const at::Tensor& image);
// From a channels-last image to a contiguous one.
void CopyToChannelsFirst(const at::Tensor& image, const at::Tensor& out);

// The result is channels-last. Copies operands whose layout does not suit.
at::Tensor ConvolveDirectly(const at::Tensor& input, const at::Tensor& weight, const mydev::host::Sweep& sweep,
                            int64_t groups, const mydev::host::Epilogue& epilogue);

// The same for an image that is channels-last already.
at::Tensor ConvolveDirectly(const at::Tensor& image, const mydev::host::Filters& filters, int64_t out_channels,
                            const mydev::host::Sweep& sweep, int64_t groups, const mydev::host::Epilogue& epilogue);

}  // namespace torch_mydev::host
