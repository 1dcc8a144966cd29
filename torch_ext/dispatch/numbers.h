// Python numbers as operands of kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/core/scalar.h"

namespace torch_mydev {

// `value` as an element of `type`. Refuses a number that the type cannot hold, in the CPU's words.
mydev::Scalar ElementOf(const at::Scalar& value, at::ScalarType type);

// The same for the type that arithmetic on `type` is done in.
mydev::Scalar ComputeValueOf(const at::Scalar& value, at::ScalarType type);

}  // namespace torch_mydev
