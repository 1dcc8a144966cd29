// The one way to ATen's CPU kernels. On the host engine it is the usual way, over aliases of the operands. On the CUDA
// engine the operands are copied, and the call is counted and reported as MYDEV_FALLBACK says.
#pragma once

#include <ATen/core/stack.h>

#include "torch_ext/bridge/errors.h"
#include "torch_ext/dispatch/op_scope.h"

namespace torch_mydev {

// From inside the op's OpScope, replaces its arguments on the stack by its results.
void FallBack(const OpFacts& facts, torch::jit::Stack& stack);

// The same, for a call that our kernel has declined. It throws if that had begun to change a tensor that the op reads.
void FallBackAfter(const Unsupported& reason, const OpFacts& facts, torch::jit::Stack& stack);

}  // namespace torch_mydev
