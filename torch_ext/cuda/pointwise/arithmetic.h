#pragma once

#include <c10/core/Scalar.h>

#include <optional>

#include "csrc/cuda/pointwise/elementwise.h"

namespace torch_mydev {

// A function of the base alone that is cheaper than pow(base, exponent), if there is one.
std::optional<mydev::cuda::DeviceFunction> PowerShortcut(const c10::Scalar& exponent);

}  // namespace torch_mydev
