#include "csrc/host/kernels/convolution.h"

#include "csrc/host/kernels/gemm.h"

namespace mydev::host {
namespace {

bool IsPointwise(const Sweep& sweep) {
  const auto is_identity = [](const Window& window) {
    return window.size == 1 && window.stride == 1 && window.padding == 0;
  };
  return is_identity(sweep.vertical) && is_identity(sweep.horizontal) && sweep.out_height == sweep.height &&
         sweep.out_width == sweep.width;
}

int64_t PatchSize(const Convolution& shape) {
  return shape.channels * shape.sweep.vertical.size * shape.sweep.horizontal.size;
}

Images ImagesOfGroup(const Convolution& shape, const float* input, int64_t group) {
  const int64_t size = shape.channels * shape.sweep.height * shape.sweep.width;
  return {input + group * size, shape.groups * size, shape.channels};
}

}  // namespace

absl::Status Convolve(const Processor& processor, const Convolution& shape, const float* input, const float* weight,
                      const float* bias, float* out) {
  const Sweep& sweep = shape.sweep;
  const int64_t pixels = sweep.out_height * sweep.out_width;
  const int64_t depth = PatchSize(shape);
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t out_channel = group * shape.out_channels;
    const Product product = {.batch = shape.batch,
                             .rows = shape.out_channels,
                             .columns = pixels,
                             .depth = depth,
                             .a = {weight + out_channel * depth, 0, depth, 1},
                             .c = out + out_channel * pixels,
                             .c_batch_stride = shape.groups * shape.out_channels * pixels,
                             .c_row_stride = pixels,
                             .row_bias = bias ? bias + out_channel : nullptr};
    const Images images = ImagesOfGroup(shape, input, group);
    MYDEV_RETURN_IF_ERROR(
        IsPointwise(sweep) ? Multiply(processor, product,
                                      StridedPanels(*processor.kernels, {images.data, images.batch_stride, pixels, 1}))
                           : Multiply(processor, product, PatchPanels(*processor.kernels, images, sweep, shape.order)));
  }
  return absl::OkStatus();
}

absl::Status WeightGradient(const Processor& processor, const Convolution& shape, const float* input, const float* grad,
                            float* out) {
  const int64_t depth = shape.batch * shape.sweep.out_height * shape.sweep.out_width;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t out_channel = group * shape.out_channels;
    const Product product = {.rows = shape.out_channels,
                             .columns = PatchSize(shape),
                             .depth = depth,
                             .a = {grad + out_channel * depth, 0, depth, 1},
                             .c = out + out_channel * PatchSize(shape),
                             .c_row_stride = PatchSize(shape)};
    const TransposedPatchPanels patches(*processor.kernels, ImagesOfGroup(shape, input, group), shape.sweep);
    MYDEV_RETURN_IF_ERROR(Multiply(processor, product, patches));
  }
  return absl::OkStatus();
}

}  // namespace mydev::host
