// The one form that every convolution is brought to, and the ways to compute it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/candidates.h"
#include "csrc/cuda/conv/convolution_params.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// The tensors are views of [groups, samples, depth, height, width, channels of a group]. In the filter, the place of
// the samples is taken by a group's output channels.
struct ConvolutionProblem {
  static constexpr int kGroups = 0;
  static constexpr int kOuter = 1;
  static constexpr int kSpatial = 2;
  static constexpr int kChannels = 5;

  struct Step {
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padding = 0;
  };

  Tensor input;
  Tensor filter;
  Tensor output;
  std::array<Step, 3> steps;
  bool allow_tf32 = false;
  std::optional<Tensor> bias;     // Of one dimension.
  bool border_is_absent = false;  // What lies outside the input is not even zero. That matters to infinite weights.

  bool empty() const { return input.numel() == 0 || filter.numel() == 0 || output.numel() == 0; }
  // As in a depthwise convolution. A GEMM's tile would be almost all padding.
  bool has_tiny_groups() const {
    return filter.size(kGroups) > 1 && filter.size(kOuter) * filter.size(kChannels) <= 32;
  }
  // 1 x 1, with each pixel of the output from the same pixel of the input.
  bool is_pointwise() const {
    return entries() == filter.size(kChannels) && entries() == input.size(kChannels) &&
           input.sizes().first(kChannels) == output.sizes().first(kChannels) &&
           std::ranges::all_of(steps, [](Step step) { return step.stride == 1 && step.padding == 0; });
  }
  int64_t pixels() const { return Product(output.sizes().subspan(kOuter, 4)); }
  int64_t entries() const { return Product(filter.sizes().subspan(kSpatial)); }

  void DescribeWindow(device::WindowAxis (&axes)[3]) const {
    for (int axis = 0; axis < 3; ++axis) {
      const int dim = kSpatial + axis;
      axes[2 - axis] = {MakeDivider<int32_t>(output.size(dim)),
                        MakeDivider<int32_t>(filter.size(dim)),
                        static_cast<int32_t>(input.size(dim)),
                        static_cast<int32_t>(steps[axis].stride),
                        static_cast<int32_t>(steps[axis].dilation),
                        static_cast<int32_t>(steps[axis].padding),
                        input.stride(dim)};
    }
  }
};

// Plans that write the output, or the filter's gradient from the output's. No tensor is empty.
Plans<ConvolutionProblem, GemmTiling> Candidates(const ConvolutionProblem& problem, const DeviceProperties& card);
Plans<ConvolutionProblem, GemmTiling> FilterGradientCandidates(const ConvolutionProblem& problem,
                                                               const DeviceProperties& card);

// The rows of their tables.
using PlanConvolution = std::optional<GemmTiling>(const ConvolutionProblem&, const DeviceProperties&);
using RunConvolution = absl::Status(const ConvolutionProblem&, const GemmTiling&, Stream);
PlanConvolution PlanDirect, PlanPointwise, PlanImplicitGemm, PlanDirectFilterGradient, PlanPointwiseFilterGradient,
    PlanGemmFilterGradient;
RunConvolution RunDirect, RunPointwise, RunImplicitGemm, RunDirectFilterGradient, RunPointwiseFilterGradient,
    RunGemmFilterGradient;

// After an implicit GEMM, which takes an absent border for zeros.
absl::Status RepairBorder(const ConvolutionProblem& problem, Stream stream);

// Whether an implicit GEMM's 32-bit offsets reach all of a group, once its channels are packed.
bool FitsImageOperand(const Tensor& input);

// Whether the channels are contiguous and come in whole, aligned vectors.
bool HasChannelVectors(const Tensor& tensor);
// The stride of `count` dimensions from `first` taken as one, if they can be.
std::optional<int64_t> MergedStride(const Tensor& tensor, int first, int count);
// The tensor if it has such vectors and its four dimensions from `first` can be taken as one, else a padded copy.
absl::StatusOr<Tensor> AsMatrixOfVectors(const Tensor& tensor, int first, Stream stream);
absl::StatusOr<Tensor> EmptyWithPaddedChannels(const Tensor& like, Stream stream);
// Copies into such a tensor, and fills its padding with zeros.
absl::Status PackChannels(const Tensor& packed, const Tensor& tensor, Stream stream);

}  // namespace mydev::cuda
