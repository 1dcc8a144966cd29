#pragma once

#include <filesystem>
#include <string>

#include "csrc/core/status.h"

namespace mydev::cuda {

// A library opened at run time. It stays open: CUDA's libraries leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // `name` is a path, or a file name for the system's loader to find.
  static absl::StatusOr<SharedLibrary> Open(const std::string& name);

  // Where it was found.
  std::filesystem::path path() const;

  // Sets `function`, to null if the library lacks it.
  template <class Function>
  bool Find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(Address(symbol));
    return function != nullptr;
  }

  template <class Function>
  absl::Status Require(const char* symbol, Function*& function) const {
    MYDEV_REQUIRE(Find(symbol, function), kFailedPrecondition, path().string(), " lacks the function ", symbol);
    return absl::OkStatus();
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* Address(const char* symbol) const;

  void* handle_;
};

// The folder of the library or program that holds this code.
std::filesystem::path OwnFolder();

// Empty unless a library of that file name is loaded.
std::filesystem::path FolderOfLoadedLibrary(const char* name);

}  // namespace mydev::cuda
