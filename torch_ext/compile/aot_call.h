// PyTorch's C shims call the CPU's or CUDA's kernels directly. A package for mydev goes through the dispatcher instead.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch_ext/compile/aot_interface.h"

namespace torch_mydev::aot {

inline at::Tensor& TensorOf(void* handle) { return *static_cast<at::Tensor*>(handle); }

// The words are a shim's: out= arguments, the other arguments, and then where to put each new result.
void CallBoxed(const char* name, const char* overload, const Word* words, size_t count);

}  // namespace torch_mydev::aot
