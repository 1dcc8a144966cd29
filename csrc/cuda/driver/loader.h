// Opens the driver and NVRTC as one set. Only loaders know whether the driver is real or simulated; the rest of the
// engine sees the settings that follow from that.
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
  int driver_major = 0;  // The newest release of CUDA that the driver runs.
};

// Initialises the driver too. Fails with kNotFound when the machine has no NVIDIA GPU.
absl::Status LoadLibraries(const Settings& settings);

// After LoadLibraries() has succeeded.
const Libraries& GetLibraries();

// For reports: a line for each role, in the order of their first mention. Empty until the libraries are loaded.
void ReportLibrary(const OpenedLibrary& library);
std::vector<OpenedLibrary> OpenedLibraries();

}  // namespace mydev::cuda
