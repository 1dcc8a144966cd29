// Finds NVIDIA's libraries, and the simulator's stand-ins for them.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "csrc/cuda/driver/shared_library.h"

namespace mydev::cuda {

struct ToolkitLibrary {
  const char* title;
  const char* variable;      // The setting that names the library or its folder.
  const char* wheel_folder;  // Under `nvidia`, in the CUDA 12 wheel.
  std::string package;       // What pip should install.
  std::vector<std::string> file_names;
  const char* stand_in = nullptr;  // The file to open instead if the loaded driver is the simulator. It lies beside us.
};

// Offers each copy to `accept`, best first, until it takes one. Otherwise fails with kNotFound, saying what was wrong
// with each and what to do.
absl::Status OpenToolkitLibrary(const ToolkitLibrary& wanted,
                                absl::FunctionRef<absl::Status(const SharedLibrary&)> accept);

// The folders that hold the headers of the toolkit that the NVRTC at `nvrtc` is from, or else of another with the same
// major version. There may be none.
std::vector<std::filesystem::path> FindToolkitHeaders(const std::filesystem::path& nvrtc, int major);

// What pip should install to get them.
std::string HeaderPackages(int major, int minor);

}  // namespace mydev::cuda
