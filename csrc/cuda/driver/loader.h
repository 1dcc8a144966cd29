// Opens the CUDA libraries as one set. Only the loader knows whether they are real or simulated; the rest of the engine
// sees the settings that follow from that.
#pragma once

#include <string>
#include <vector>

#include "csrc/core/settings.h"
#include "csrc/cuda/driver/driver_api.h"
#include "csrc/cuda/driver/nvrtc_library.h"
#include "csrc/runtime/engine.h"

namespace mydev::cuda {

struct OpenedLibrary {
  std::string role;  // "driver", "NVRTC"...
  std::string path;
  std::string version;
};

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

// For reports. Empty until the libraries are loaded.
std::vector<OpenedLibrary> OpenedLibraries();

}  // namespace mydev::cuda
