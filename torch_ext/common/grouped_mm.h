#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {

// Checks the arguments of _grouped_mm, and returns its unwritten result. Unlike PyTorch, we take any strides.
at::Tensor GroupedProductResult(const at::Tensor& a, const at::Tensor& b, OptionalTensor ends, OptionalTensor bias,
                                std::optional<at::ScalarType> type);

}  // namespace torch_mydev
