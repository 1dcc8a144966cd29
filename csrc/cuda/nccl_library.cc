#include "csrc/cuda/nccl_library.h"

#include <cstdlib>
#include <vector>

#include "csrc/cuda/loader.h"
#include "csrc/cuda/shared_library.h"

namespace mydev::cuda::nccl {
namespace {

std::vector<std::filesystem::path> FilesToTry(const std::filesystem::path& chosen) {
  const bool simulated = GetLibraries().kind == EngineKind::kSim;
  const char* const name = simulated ? "libmydev_sim_nccl.so" : "libnccl.so.2";
  std::error_code ignored;
  if (!chosen.empty()) return {std::filesystem::is_directory(chosen, ignored) ? chosen / name : chosen};
  if (simulated) return {OwnFolder() / name, name};
  std::vector<std::filesystem::path> files = ToolkitFolders("nccl");
  for (std::filesystem::path& file : files) file /= name;
  return files;
}

absl::StatusOr<Library> OpenFile(const std::filesystem::path& file) {
  MYDEV_ASSIGN_OR_RETURN(const SharedLibrary opened, SharedLibrary::Open(file));
  Library library;
#define MYDEV_BIND(name, ...) MYDEV_RETURN_IF_ERROR(opened.Require("nccl" #name, library.name));
  MYDEV_FOR_EACH_NCCL_FUNCTION(MYDEV_BIND)
#undef MYDEV_BIND
  return library;
}

absl::StatusOr<Library> OpenFirstUsable() {
  const char* const chosen = std::getenv("MYDEV_NCCL_PATH");
  std::string rejections;
  for (const std::filesystem::path& file : FilesToTry(chosen != nullptr ? chosen : "")) {
    absl::StatusOr<Library> library = OpenFile(file);
    if (library.ok()) return library;
    std::error_code ignored;
    if (chosen != nullptr || std::filesystem::exists(file, ignored)) {
      rejections += Cat(" ", library.status().message(), ".");
    }
  }
  return MYDEV_ERROR(kNotFound, "No usable NCCL was found.", rejections,
                     " Run `pip install nvidia-nccl-cu13` (-cu12 under a CUDA 12 driver), or set MYDEV_NCCL_PATH to "
                     "the library or its folder.");
}

}  // namespace

absl::Status Library::ToStatus(Result result) const {
  MYDEV_REQUIRE(result == Result::kSuccess, kInternal, "NCCL failed: ", GetErrorString(result), " (",
                GetLastError(nullptr), ").");
  return absl::OkStatus();
}

const absl::StatusOr<Library>& GetLibrary() {
  static const auto* const library = new absl::StatusOr<Library>(OpenFirstUsable());
  return *library;
}

}  // namespace mydev::cuda::nccl
