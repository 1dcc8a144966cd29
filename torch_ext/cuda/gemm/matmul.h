#pragma once

#include <ATen/Context.h>

namespace torch_mydev {

// PyTorch's switch for an op on CUDA. That of matrix products is off until the user asks.
inline bool AllowsTf32(at::Float32Op op = at::Float32Op::MATMUL) {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
}

}  // namespace torch_mydev
