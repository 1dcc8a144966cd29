// Sends what ATen's CPU kernels allocate, results and temporaries alike, to the host engine's caching allocator.
#pragma once

#include <c10/core/Allocator.h>

#include "csrc/core/buffer.h"

namespace torch_mydev::host {

// Wraps PyTorch's CPU allocator, which still serves everything outside a DeviceMemoryScope.
void InstallCpuAllocator();

// While it lives, this thread's CPU allocations are memory of a mydev device.
class DeviceMemoryScope {
 public:
  explicit DeviceMemoryScope(int device);
  DeviceMemoryScope(const DeviceMemoryScope&) = delete;
  DeviceMemoryScope& operator=(const DeviceMemoryScope&) = delete;
  ~DeviceMemoryScope();

 private:
  int previous_;
};

// The buffer behind a CPU pointer that was allocated in such a scope, or null.
mydev::BufferPtr FindLentBuffer(const c10::DataPtr& pointer);

}  // namespace torch_mydev::host
