// A library of NVIDIA's that is opened at run time, and that the engine can do without.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "csrc/core/status.h"
#include "csrc/cuda/driver/loader.h"
#include "csrc/cuda/driver/toolkit.h"

namespace mydev::cuda {

// `Api` declares its functions, GetVersion among them, with MYDEV_API_FUNCTIONS.
template <class Api>
struct OptionalLibrary : Api {
  // After LoadLibraries(). Takes the first copy that has every function, as `prefix` + name, and that `read_version`
  // accepts. Over the simulator it looks for the file `stand_in`, unless that is null.
  static absl::StatusOr<OptionalLibrary> Open(ToolkitLibrary wanted, const char* stand_in, const char* prefix,
                                              absl::FunctionRef<absl::Status(OptionalLibrary&)> read_version) {
    if (stand_in != nullptr && GetLibraries().kind == EngineKind::kSim) {
      wanted.wheel_folder = nullptr;
      wanted.file_names = {stand_in};
    }
    OptionalLibrary library;
    MYDEV_RETURN_IF_ERROR(OpenToolkitLibrary(wanted, [&](const SharedLibrary& file) -> absl::Status {
      absl::Status complete;
      library.path = file.path();
      library.ForEachFunction([&](const char* name, auto& function) {
        complete.Update(file.Require(Cat(prefix, name).c_str(), function));
      });
      // An old release also lacks functions, but its version explains more.
      if (library.GetVersion != nullptr) MYDEV_RETURN_IF_ERROR(read_version(library));
      return complete;
    }));
    return library;
  }

  std::string path;
  int version = 0;  // Major, minor and patch, in hundreds: 22809 is 2.28.9.
};

}  // namespace mydev::cuda
