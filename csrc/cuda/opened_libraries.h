#pragma once

#include <string>
#include <vector>

namespace mydev::cuda {

struct OpenedLibrary {
  std::string role;  // "driver", "NVRTC"...
  std::string path;
  std::string version;
};

// For reports. Empty until the CUDA engine has loaded them.
std::vector<OpenedLibrary> OpenedLibraries();

}  // namespace mydev::cuda
