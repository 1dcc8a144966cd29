// A fused kernel hides its math from PyTorch's transforms: forward mode, vmap, double backward, export and tracing.
// They get ops that they know instead.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

namespace torch_mydev {

// Whether more than autograd's backward pass looks at ops on this tensor.
bool IsTransformed(const at::Tensor& tensor);

// As above, except for those that know fused attention: torch.compile and dispatch modes.
bool NeedsPlainAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask);

// Code written for CUDA asks for a fused kernel by any of its names.
inline bool AllowsFusedAttention() {
  const at::Context& context = at::globalContext();
  return context.userEnabledFlashSDP() || context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP() ||
         context.userEnabledOverrideableSDP();
}

}  // namespace torch_mydev
