// Much of ATen is written for any device, though registered only for the CPU and CUDA: it checks the arguments, and
// then calls other ops or a dispatch stub. Such an op needs only its name here, and its stub filled in. Its errors are
// then the CPU's own.
#pragma once

#include <string>
#include <vector>

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {

// Registers what ATen has for the CPU, to run on our tensors as they are. Only for kernels that never touch memory.
void ReuseAten(OpTable& table, const std::vector<std::string>& names);

// One such call, on dense tensors.
void CallAtenKernel(const OpFacts& facts, torch::jit::Stack& stack);

}  // namespace torch_mydev
