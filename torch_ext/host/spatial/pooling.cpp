
#include <limits>

#include "csrc/host/spatial/kernels.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::Window;

bool IsPair(at::IntArrayRef values) { return values.size() == 1 || values.size() == 2; }

// With dilation, a window could lie wholly on the padding.
bool IsSimple(const Window& window, int64_t size) {
  return window.size > 0 && window.size <= size && window.stride > 0 && window.dilation == 1 && window.padding >= 0 &&
         window.padding <= window.size / 2;
}

std::optional<std::tuple<at::Tensor, at::Tensor>> MaxPool(const at::Tensor& input, at::IntArrayRef size,
                                                          at::IntArrayRef stride, at::IntArrayRef padding,
                                                          at::IntArrayRef dilation, bool ceil_mode) {
  if (stride.empty()) stride = size;
  if (!IsContiguousFloat(input) || (input.dim() != 3 && input.dim() != 4) ||
      input.suggest_memory_format() != at::MemoryFormat::Contiguous || !IsPair(size) || !IsPair(stride) ||
      !IsPair(padding) || !IsPair(dilation)) {
    return std::nullopt;
  }
  const Window down = {size.front(), stride.front(), padding.front(), dilation.front()};
  const Window across = {size.back(), stride.back(), padding.back(), dilation.back()};
  const int64_t plane = input.size(-2) * input.size(-1);
  if (!IsSimple(down, input.size(-2)) || !IsSimple(across, input.size(-1)) || across.stride > 2 ||
      plane > std::numeric_limits<int32_t>::max() / 2) {
    return std::nullopt;
  }
  const auto outputs = [&](const Window& window, int64_t inputs) {
    return at::native::pooling_output_shape(inputs, window.size, window.padding, window.stride, window.dilation,
                                            ceil_mode);
  };
  const mydev::host::Sweep sweep = {
      input.size(-2), input.size(-1), outputs(down, input.size(-2)), outputs(across, input.size(-1)), down, across};
  at::DimVector sizes(input.sizes().slice(0, input.dim() - 2));
  sizes.append({sweep.out_height, sweep.out_width});
  at::Tensor out = NewTensor(sizes, at::kFloat);
  at::Tensor indices = NewTensor(sizes, at::kLong);

  const mydev::host::Processor processor = GetProcessor();
  const int64_t out_plane = sweep.out_height * sweep.out_width;
  const float* from = Floats(input);
  float* to = MutableFloats(out);
  auto* positions = indices.mutable_data_ptr<int64_t>();
  processor.ForEachShare(input.numel() / plane, out_plane * down.size * across.size, [&](mydev::host::Range planes) {
    for (int64_t i = planes.begin; i < planes.end; ++i) {
      processor.isa->float32().spatial->max_pool(from + i * plane, sweep, to + i * out_plane,
                                                 positions + i * out_plane);
    }
  });
  return std::tuple(std::move(out), std::move(indices));
}

}  // namespace

MYDEV_HOST_OPS(table) {
  if (!HasOwnKernels()) return;
  table.Add("max_pool2d_with_indices", &MaxPool);
}

}  // namespace torch_mydev::host
