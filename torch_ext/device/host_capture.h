// Records ops into a graph of the host engine, in place of running them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "torch_ext/device/host_graph.h"

namespace torch_mydev {

// Replaces the op's arguments on the stack by results that have a place, and get their values from a replay.
void RecordOp(HostGraph& graph, const c10::OperatorHandle& op, torch::jit::Stack& stack);

// Other libraries' kernels may touch memory in ways that we cannot see, so from now on captures record them whole.
// Until the callback is removed, a call of one that is defined later spoils this thread's capture.
at::CallbackHandle WatchCustomOps();

// For code that is about to touch the device's memory. The op around it then goes to the fallback, which records it.
void DeclineDuringCapture();

}  // namespace torch_mydev
