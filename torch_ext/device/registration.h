// The pieces that make PrivateUse1 our device. They are registered when the library loads, and start nothing.
#pragma once

namespace torch_mydev {

void RegisterGuard();
void RegisterAllocators();
void RegisterHooks();
void RegisterProfiler();

// Whether EnsureStarted() has succeeded.
bool HasStarted();

}  // namespace torch_mydev
