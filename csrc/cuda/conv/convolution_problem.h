// The one form that every convolution is brought to, and the two ways to compute it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/conv/convolution_params.h"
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

// Each pair writes the output, or the filter's gradient from the output's. No tensor is empty. `bias` has one
// dimension.
absl::Status ConvolveByGemm(ConvolutionProblem problem, const std::optional<Tensor>& bias, Stream stream);
absl::Status FilterGradientByGemm(ConvolutionProblem problem, Stream stream);

absl::Status ConvolveDirectly(const ConvolutionProblem& problem, const std::optional<Tensor>& bias, Stream stream);
absl::Status FilterGradientDirectly(const ConvolutionProblem& problem, Stream stream);

// After ConvolveByGemm, where what lies outside the input is absent and not zero. That matters to infinite weights.
absl::Status RepairBorder(const ConvolutionProblem& problem, const std::optional<Tensor>& bias, Stream stream);

// The input with channels that are contiguous and come in whole, aligned vectors: itself, or a copy padded with zeros.
absl::StatusOr<Tensor> WithChannelVectors(const Tensor& input, Stream stream);

}  // namespace mydev::cuda
