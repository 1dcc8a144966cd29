#pragma once

namespace torch_mydev {

// Autograd makes its device threads at the first backward pass. If that was before this library loaded, makes ours.
void EnsureAutogradThreads();

}  // namespace torch_mydev
