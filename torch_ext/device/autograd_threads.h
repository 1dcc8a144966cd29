// Autograd would start a thread for each device at any first backward pass, even one on the CPU, and then refuse to run
// in a forked child. So it is told of no devices, and we start the threads when a pass may need them.
#pragma once

namespace torch_mydev {

// Has autograd make its own threads. Call it while the guard still counts no devices.
void SettleAutogradThreads();

// For the guard's getStream(), which autograd calls before it queues a node of ours and again when it runs one.
void PrepareAutograd();

}  // namespace torch_mydev
