#pragma once

#include <ATen/Context.h>

namespace torch_mydev {

// Follows torch.set_float32_matmul_precision, for convolutions too: precision is never lowered unless the user asks.
inline bool AllowsTf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

}  // namespace torch_mydev
