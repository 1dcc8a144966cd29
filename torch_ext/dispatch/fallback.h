// The one road to ATen's CPU kernels. On the host engine it is the normal way, over aliases of the operands. On the
// CUDA engine it is the fallback: operands are copied, and the call is counted and reported as MYDEV_FALLBACK says.
#pragma once

#include <ATen/core/boxing/BoxedKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "torch_ext/dispatch/op_scope.h"

namespace torch_mydev {

// Replaces the op's arguments on the stack by its results. `reason` says why no kernel of ours runs.
void RunOnCpu(const OpFacts& facts, int device, std::string_view reason, torch::jit::Stack& stack);

// The same as a boxed kernel, with an OpScope of its own.
void CpuRoadKernel(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// How often each op has fallen back in this process.
std::map<std::string, int64_t> FallbackCounts();

}  // namespace torch_mydev
