// Device memory that one process lends to another.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "csrc/core/status.h"

namespace mydev::cuda {

struct SharedMemory {
  std::string handle;  // Of the driver's whole allocation.
  int64_t offset;
};

// The memory must stay allocated while another process has it open.
absl::StatusOr<SharedMemory> ShareMemory(const void* pointer, int device);

// In another process. No work may be using the memory when the result is dropped.
absl::StatusOr<std::shared_ptr<void>> OpenSharedMemory(const SharedMemory& shared, int device);

}  // namespace mydev::cuda
