#include "csrc/cuda/driver/nvrtc_library.h"

#include <algorithm>

#include "csrc/cuda/driver/toolkit.h"

namespace mydev::cuda {
namespace {

constexpr int kOldestMajor = 12;

absl::StatusOr<Nvrtc> Bind(const SharedLibrary& library, int driver_major) {
  Nvrtc nvrtc;
  nvrtc.path = library.path();
#define MYDEV_BIND(name) MYDEV_RETURN_IF_ERROR(library.Require("nvrtc" #name, nvrtc.name));
  MYDEV_FOR_EACH_NVRTC_FUNCTION(MYDEV_BIND)
#undef MYDEV_BIND
  MYDEV_REQUIRE(nvrtc.Version(&nvrtc.major, &nvrtc.minor) == NVRTC_SUCCESS, kFailedPrecondition, nvrtc.path.string(),
                " does not give its version");
  MYDEV_REQUIRE(nvrtc.major >= kOldestMajor, kFailedPrecondition, nvrtc.path.string(), " is NVRTC ", nvrtc.major,
                ", which is too old");
  MYDEV_REQUIRE(nvrtc.major <= driver_major, kFailedPrecondition, nvrtc.path.string(), " is NVRTC ", nvrtc.major,
                ", but the driver supports only CUDA ", driver_major);

  // NVRTC opens its built-ins by file name, and a wheel's copy has no RUNPATH to find them with.
  const std::string builtins = Cat("libnvrtc-builtins.so.", nvrtc.major, ".", nvrtc.minor);
  MYDEV_REQUIRE(SharedLibrary::Open(nvrtc.path.parent_path() / builtins).ok() || SharedLibrary::Open(builtins).ok(),
                kFailedPrecondition, nvrtc.path.string(), " has no ", builtins, " beside it");

  int count = 0;
  if (nvrtc.GetNumSupportedArchs(&count) == NVRTC_SUCCESS) nvrtc.architectures.resize(count);
  MYDEV_REQUIRE(!nvrtc.architectures.empty() && nvrtc.GetSupportedArchs(nvrtc.architectures.data()) == NVRTC_SUCCESS,
                kFailedPrecondition, nvrtc.path.string(), " does not list its architectures");
  std::ranges::sort(nvrtc.architectures);
  std::error_code ignored;
  nvrtc.file_size = std::filesystem::file_size(nvrtc.path, ignored);
  return nvrtc;
}

}  // namespace

absl::StatusOr<Nvrtc> OpenNvrtc(int driver_major) {
  const ToolkitLibrary wanted = {"NVRTC",
                                 "MYDEV_NVRTC_PATH",
                                 "cuda_nvrtc",
                                 Cat("nvidia-cuda-nvrtc", driver_major == kOldestMajor ? "-cu12" : ""),
                                 {"libnvrtc.so.13", "libnvrtc.so.12"}};
  absl::StatusOr<Nvrtc> nvrtc;
  const absl::Status found = OpenToolkitLibrary(wanted, [&](const SharedLibrary& library) {
    nvrtc = Bind(library, driver_major);
    return nvrtc.status();
  });
  // Not kNotFound: that would mean no GPU, and send a machine that has one to the host engine.
  MYDEV_REQUIRE(found.ok(), kFailedPrecondition, found.message());
  return nvrtc;
}

}  // namespace mydev::cuda
