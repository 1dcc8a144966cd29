#include "csrc/cuda/nvrtc_library.h"

#include <algorithm>
#include <cstdlib>

#include "csrc/cuda/shared_library.h"

namespace mydev::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;
constexpr const char* kFileNames[] = {"libnvrtc.so.13", "libnvrtc.so.12"};

fs::path PathFromEnvironment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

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
  nvrtc.file_size = fs::file_size(nvrtc.path, ignored);
  return nvrtc;
}

std::vector<fs::path> Candidates(const fs::path& chosen) {
  std::error_code ignored;
  if (!chosen.empty() && !fs::is_directory(chosen, ignored)) return {chosen};
  std::vector<fs::path> files;
  for (const fs::path& folder : chosen.empty() ? ToolkitFolders("cuda_nvrtc") : std::vector{chosen}) {
    for (const char* name : kFileNames) files.push_back(folder / name);
  }
  return files;
}

}  // namespace

std::vector<fs::path> ToolkitFolders(const char* component) {
  std::vector<fs::path> folders;
  const fs::path torch_libraries = FolderOfLoadedLibrary("libc10.so");
  for (const fs::path& package_libraries : {OwnFolder(), torch_libraries}) {
    if (package_libraries.empty()) continue;
    const fs::path wheels = package_libraries.parent_path().parent_path() / "nvidia";
    folders.push_back(wheels / "cu13/lib");
    folders.push_back(wheels / component / "lib");
  }
  // LibTorch's archive and conda keep everything in one folder.
  if (!torch_libraries.empty()) folders.push_back(torch_libraries);
  if (const fs::path home = PathFromEnvironment("CUDA_HOME"); !home.empty()) {
    folders.push_back(home / "lib64");
    folders.push_back(home / "lib");
  }
  folders.emplace_back();
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

absl::StatusOr<Nvrtc> OpenNvrtc(int driver_major) {
  const fs::path chosen = PathFromEnvironment("MYDEV_NVRTC_PATH");
  std::string rejections;
  for (const fs::path& file : Candidates(chosen)) {
    const absl::StatusOr<SharedLibrary> library = SharedLibrary::Open(file);
    absl::StatusOr<Nvrtc> nvrtc = library.ok() ? Bind(*library, driver_major) : library.status();
    if (nvrtc.ok()) return nvrtc;
    std::error_code ignored;
    if (library.ok() || fs::exists(file, ignored)) rejections += Cat(" ", nvrtc.status().message(), ".");
  }
  return MYDEV_ERROR(kFailedPrecondition, "No usable NVRTC, which compiles the kernels, was found ",
                     chosen.empty() ? "in the nvidia wheels, CUDA_HOME, the library path or /usr/local/cuda"
                                    : Cat("at MYDEV_NVRTC_PATH, '", chosen.string(), "'"),
                     ".", rejections, " Run `pip install nvidia-cuda-nvrtc",
                     driver_major == kOldestMajor ? "-cu12" : "",
                     "`, or set MYDEV_NVRTC_PATH to the library or its folder.");
}

}  // namespace mydev::cuda
