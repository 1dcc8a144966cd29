#include "csrc/host/conv/convolution.h"

#include "csrc/host/conv/kernels.h"
#include "csrc/host/gemm/packed_gemm.h"

namespace mydev::host {
namespace {

bool IsPointwise(const InstructionSet& /*isa*/, const Convolution& shape) { return shape.sweep.IsIdentity(); }

int64_t PatchSize(const Convolution& shape) {
  return shape.channels * shape.sweep.vertical.size * shape.sweep.horizontal.size;
}

Images ImagesOfGroup(const Convolution& shape, TypedPointer input, int64_t group) {
  const int64_t size = shape.channels * shape.sweep.height * shape.sweep.width;
  return {input + group * size, shape.groups * size, shape.channels};
}

absl::Status PackImages(const Processor& processor, const Convolution& /*shape*/, const Gemm& gemm,
                        const Images& images) {
  return PackedGemm(processor, gemm,
                    StridedPacker(*processor.isa, {images.data, images.batch_stride, gemm.columns, 1}));
}

absl::Status PackPatches(const Processor& processor, const Convolution& shape, const Gemm& gemm, const Images& images) {
  return PackedGemm(processor, gemm, Im2col(*processor.isa, images, shape.sweep, shape.order));
}

constexpr ConvolutionCandidate kConvolutionCandidates[] = {
    {"1x1", IsPointwise, PackImages},
    {"im2col", nullptr, PackPatches},
};

}  // namespace

const ConvolutionCandidate& ChooseConvolution(const InstructionSet& isa, const Convolution& shape) {
  return FirstThatSuits(kConvolutionCandidates, isa, shape);
}

absl::Status Convolve(const Processor& processor, const Convolution& shape, TypedPointer input, TypedPointer weight,
                      const float* bias, float* out) {
  const auto plan = ChooseConvolution(*processor.isa, shape).plan;
  const int64_t pixels = shape.sweep.out_height * shape.sweep.out_width;
  const int64_t depth = PatchSize(shape);
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t out_channel = group * shape.out_channels;
    const Gemm gemm = {.batch = shape.batch,
                       .rows = shape.out_channels,
                       .columns = pixels,
                       .depth = depth,
                       .a = {weight + out_channel * depth, 0, depth, 1},
                       .c = out + out_channel * pixels,
                       .c_batch_stride = shape.groups * shape.out_channels * pixels,
                       .c_row_stride = pixels,
                       .row_bias = bias ? bias + out_channel : nullptr};
    MYDEV_RETURN_IF_ERROR(plan(processor, shape, gemm, ImagesOfGroup(shape, input, group)));
  }
  return absl::OkStatus();
}

bool SuitsPlanes(const InstructionSet& isa, const Convolution& shape) {
  const Sweep& sweep = shape.sweep;
  // With more taps, it matters more that each has a load of its own.
  const int64_t taps = sweep.vertical.size * sweep.horizontal.size;
  return shape.channels == 1 && shape.out_channels == 1 && sweep.horizontal.stride <= 2 && taps <= 9 &&
         sweep.out_width >= 4 * int64_t{isa.lanes} && sweep.out_height >= kPlaneRows;
}

void ConvolvePlanes(const Processor& processor, const Convolution& shape, const float* input, const float* weight,
                    const float* bias, float* out) {
  const Sweep& sweep = shape.sweep;
  const int64_t bands = CeilDiv(sweep.out_height, kPlaneRows);
  const int64_t taps = PatchSize(shape);
  const auto convolve = processor.isa->float32().conv->convolve_plane;
  processor.ForEachShare(shape.batch * shape.groups * bands, kPlaneRows * sweep.out_width * taps, [&](Range share) {
    for (int64_t task = share.begin; task < share.end; ++task) {
      const int64_t plane = task / bands;
      const int64_t channel = plane % shape.groups;
      convolve(input + plane * sweep.height * sweep.width, sweep, weight + channel * taps, bias ? bias[channel] : 0,
               task % bands * kPlaneRows, out + plane * sweep.out_height * sweep.out_width);
    }
  });
}

absl::Status WeightGradient(const Processor& processor, const Convolution& shape, TypedPointer input, TypedPointer grad,
                            float* out) {
  const int64_t depth = shape.batch * shape.sweep.out_height * shape.sweep.out_width;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t out_channel = group * shape.out_channels;
    const Gemm gemm = {.rows = shape.out_channels,
                       .columns = PatchSize(shape),
                       .depth = depth,
                       .a = {grad + out_channel * depth, 0, depth, 1},
                       .c = out + out_channel * PatchSize(shape),
                       .c_row_stride = PatchSize(shape)};
    const TransposedIm2col patches(*processor.isa, ImagesOfGroup(shape, input, group), shape.sweep);
    MYDEV_RETURN_IF_ERROR(PackedGemm(processor, gemm, patches));
  }
  return absl::OkStatus();
}

}  // namespace mydev::host
