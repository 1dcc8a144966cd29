#pragma once

#include <string>

#include "csrc/core/status.h"

namespace mydev {

// Reads the settings, then chooses and installs the engine. Cheap after the first success; a failure may be retried.
absl::Status Start();

// PyTorch asks these in programs that never use the device, so they start the engine only if a driver has the answer.
absl::Status CheckAvailable();
absl::StatusOr<int> CountDevices();

struct EngineChoice {
  std::string reason;
  bool gpu_unusable = false;  // A GPU is there, yet the host engine runs: the user should hear why.
};

// After Start().
const EngineChoice& GetEngineChoice();

}  // namespace mydev
