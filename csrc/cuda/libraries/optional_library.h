// A library of NVIDIA's that is opened at run time, and that the engine can do without.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "csrc/core/status.h"
#include "csrc/cuda/driver/toolkit.h"

namespace mydev::cuda {

// `Api` declares its functions, GetVersion among them, with MYDEV_API_FUNCTIONS.
template <class Api>
struct OptionalLibrary : Api {
  // Takes the first copy that has every function, as `prefix` + name, and that `read_version` accepts.
  static absl::StatusOr<OptionalLibrary> Open(const ToolkitLibrary& wanted, const char* prefix,
                                              absl::FunctionRef<absl::Status(OptionalLibrary&)> read_version) {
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
