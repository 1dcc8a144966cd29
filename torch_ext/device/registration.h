// The pieces that make PrivateUse1 our device. They are registered when the library loads, and start nothing.
#pragma once

namespace torch_mydev {

void RegisterGuard();
void RegisterAllocators();
void RegisterHooks();
void RegisterProfiler();

// EnsureStarted(), from inside ATen's own lazy initialisation.
void StartForAten();

// Whether EnsureStarted() has succeeded.
bool HasStarted();

}  // namespace torch_mydev
