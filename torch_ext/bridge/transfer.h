// Lists of tensors to the CPU, and results back.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "csrc/core/status.h"

namespace torch_mydev::bridge {

// The list with CPU copies of its mydev tensors. Every other entry, undefined and absent ones too, stays as it is.
std::vector<at::Tensor> ToCpu(at::TensorList tensors);
std::vector<std::optional<at::Tensor>> ToCpu(at::ArrayRef<std::optional<at::Tensor>> tensors);

// For each i of `indices`, copies sources[i] into destinations[i], resizing it if the sizes differ.
// Changes nothing unless every index names two defined tensors.
absl::Status UpdateTensors(at::TensorList destinations, at::TensorList sources, absl::Span<const size_t> indices);

}  // namespace torch_mydev::bridge
