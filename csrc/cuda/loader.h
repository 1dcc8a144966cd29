// Opens the CUDA libraries as one set. Only the loader knows whether they are real or simulated; the rest of the engine
// sees the settings that follow from that.
#pragma once

#include <vector>

#include "csrc/core/settings.h"
#include "csrc/cuda/driver_api.h"
#include "csrc/cuda/nvrtc_library.h"
#include "csrc/cuda/opened_libraries.h"
#include "csrc/runtime/engine.h"

namespace mydev::cuda {

struct Libraries {
  DriverApi driver;
  Nvrtc nvrtc;
  EngineKind kind = EngineKind::kCuda;
  EngineTraits traits;
  bool driver_wants_ptx = false;
  std::vector<OpenedLibrary> opened;
};

// Initialises the driver too. Fails with kNotFound when the machine has no NVIDIA GPU.
absl::Status LoadLibraries(const Settings& settings);

// After LoadLibraries() has succeeded.
const Libraries& GetLibraries();

}  // namespace mydev::cuda
