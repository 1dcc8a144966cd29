#pragma once

#include <memory>

#include "csrc/core/settings.h"
#include "csrc/runtime/engine.h"

namespace mydev::cuda {

// Opens the driver (the simulator if settings.engine says so) and NVRTC. Creates no context yet.
// Fails with kNotFound when the machine has no NVIDIA GPU, and with another code when it has one that cannot be used.
absl::StatusOr<std::unique_ptr<Engine>> CreateEngine(const Settings& settings);

}  // namespace mydev::cuda
