// Ops made of other ops, where ATen's CPU kernel will not do.
#pragma once

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {

// What dropout multiplies the elements that it keeps by.
double DropoutScale(double probability);

TensorPair ComposedDropout(const at::Tensor& input, double probability, std::optional<bool> train);

}  // namespace torch_mydev
