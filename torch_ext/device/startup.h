#pragma once

namespace torch_mydev {

// Starts the engine and installs its table of ops, once. Throws if the engine cannot start; a later call tries again.
// Whatever can be a program's first use of the device calls this: the allocator, the guard, the hooks, the bindings.
void EnsureStarted();

}  // namespace torch_mydev
