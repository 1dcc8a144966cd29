// Finds and opens NVRTC.
#pragma once

#include <nvrtc.h>

#include <filesystem>
#include <vector>

#include "csrc/core/status.h"

// clang-format off
#define MYDEV_FOR_EACH_NVRTC_FUNCTION(X) \
  X(Version) X(GetErrorString) X(GetNumSupportedArchs) X(GetSupportedArchs) X(CreateProgram) \
  X(DestroyProgram) X(AddNameExpression) X(CompileProgram) X(GetLoweredName) X(GetProgramLogSize) \
  X(GetProgramLog) X(GetPTXSize) X(GetPTX) X(GetCUBINSize) X(GetCUBIN)
// clang-format on

namespace mydev::cuda {

struct Nvrtc {
#define MYDEV_MEMBER(name) decltype(&::nvrtc##name) name = nullptr;
  MYDEV_FOR_EACH_NVRTC_FUNCTION(MYDEV_MEMBER)
#undef MYDEV_MEMBER

  std::filesystem::path path;
  int major = 0;
  int minor = 0;
  uintmax_t file_size = 0;         // Tells apart patch releases, which report the same version.
  std::vector<int> architectures;  // Ascending.
};

// The first NVRTC whose code a driver for CUDA `driver_major` can run.
absl::StatusOr<Nvrtc> OpenNvrtc(int driver_major);

}  // namespace mydev::cuda
