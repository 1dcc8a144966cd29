#include "csrc/cuda/driver/toolkit.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "csrc/core/settings.h"
#include "csrc/cuda/driver/loader.h"

namespace mydev::cuda {
namespace {

namespace fs = std::filesystem;

// Where pip may have put NVIDIA's wheels: beside our package or PyTorch's, or under conda's library folder.
std::vector<fs::path> PackageFolders(const fs::path& torch_libraries) {
  std::vector<fs::path> folders;
  for (const fs::path& libraries : {OwnFolder(), torch_libraries}) {
    if (!libraries.empty()) folders.push_back(libraries.parent_path().parent_path());
  }
  std::error_code error;
  for (fs::directory_iterator entry(torch_libraries, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with("python3")) folders.push_back(entry->path() / "site-packages");
  }
  return folders;
}

// An empty path stands for the system loader's own search.
std::vector<fs::path> UsualFolders(const char* wheel_folder) {
  std::vector<fs::path> folders;
  const fs::path torch_libraries = FolderOfLoadedLibrary("libc10.so");
  for (const fs::path& packages : PackageFolders(torch_libraries)) {
    const fs::path wheels = packages / "nvidia";
    folders.push_back(wheels / "cu13/lib");
    folders.push_back(wheels / wheel_folder / "lib");
  }
  // LibTorch's archive and conda keep everything in one folder.
  if (!torch_libraries.empty()) folders.push_back(torch_libraries);
  if (const fs::path home = ReadPath("CUDA_HOME"); !home.empty()) {
    folders.push_back(home / "lib64");
    folders.push_back(home / "lib");
  }
  folders.emplace_back();
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

std::vector<fs::path> FilesToTry(const ToolkitLibrary& wanted, const fs::path& chosen) {
  std::error_code ignored;
  if (!chosen.empty() && !fs::is_directory(chosen, ignored)) return {chosen};
  if (wanted.stand_in != nullptr && GetLibraries().kind == EngineKind::kSim) {
    if (!chosen.empty()) return {chosen / wanted.stand_in};
    return {OwnFolder() / wanted.stand_in, wanted.stand_in};
  }
  std::vector<fs::path> files;
  for (const fs::path& folder : chosen.empty() ? UsualFolders(wanted.wheel_folder) : std::vector{chosen}) {
    for (const std::string& name : wanted.file_names) {
      if (std::ranges::find(files, folder / name) == files.end()) files.push_back(folder / name);
    }
  }
  return files;
}

// The major version of the headers in a folder, or zero if it has none.
int MajorOfHeaders(const fs::path& folder) {
  constexpr std::string_view kDefinition = "#define CUDA_VERSION ";
  std::ifstream header(folder / "cuda.h");
  for (std::string line; std::getline(header, line);) {
    if (line.starts_with(kDefinition))
      return static_cast<int>(std::strtol(&line[kDefinition.size()], nullptr, 10) / 1000);
  }
  return 0;
}

bool Holds(const std::vector<fs::path>& folders, const char* file) {
  std::error_code ignored;
  return std::ranges::any_of(folders, [&](const fs::path& folder) { return fs::exists(folder / file, ignored); });
}

}  // namespace

std::vector<fs::path> FindToolkitHeaders(const fs::path& nvrtc, int major) {
  std::vector<fs::path> libraries = UsualFolders("cuda_runtime");
  libraries.insert(libraries.begin(), {nvrtc.parent_path(), nvrtc.parent_path() / "../../cuda_runtime/lib"});
  std::vector<fs::path> found, partial;
  const auto add = [&](const fs::path& folder) {
    std::error_code error;
    if (fs::path real = fs::canonical(folder, error); !error && std::ranges::count(found, real) == 0) {
      found.push_back(std::move(real));
    }
  };
  for (const fs::path& library : libraries) {
    if (library.empty()) continue;
    const fs::path root = library.lexically_normal().parent_path();
    // The first two are conda's. The host's own headers, as in /usr/include, would not compile.
    for (const char* below : {"targets/x86_64-linux/include", "targets/sbsa-linux/include", "include"}) {
      const fs::path folder = root / below;
      if (std::error_code ignored; MajorOfHeaders(folder) != major || fs::exists(folder / "stdio.h", ignored)) continue;
      add(folder);
      add(folder / "cccl");
      // CUDA 12 has a folder for each wheel.
      for (const char* wheel : {"cuda_cccl", "cuda_nvcc"}) {
        if (root.filename() == "cuda_runtime") add(root.parent_path() / wheel / "include");
      }
      if (Holds(found, "nv/target") && Holds(found, "crt/mma.h")) return found;
      // The wheels that PyTorch brings lack those parts. Two toolkits are never mixed.
      if (partial.empty()) partial = found;
      found.clear();
    }
  }
  return partial;
}

std::string HeaderPackages(int major, int minor) {
  const bool has_suffix = major == 12;
  std::string packages;
  for (const char* part : {"runtime", "cccl", has_suffix ? "nvcc" : "crt"}) {
    packages += Cat(packages.empty() ? "" : " ", "'nvidia-cuda-", part, has_suffix ? "-cu12" : "", "==", major, ".",
                    minor, ".*'");
  }
  return packages;
}

absl::Status OpenToolkitLibrary(const ToolkitLibrary& wanted,
                                absl::FunctionRef<absl::Status(const SharedLibrary&)> accept) {
  const std::string chosen = ReadPath(wanted.variable);
  std::string rejections;
  for (const fs::path& file : FilesToTry(wanted, chosen)) {
    const absl::StatusOr<SharedLibrary> library = SharedLibrary::Open(file);
    const absl::Status status = library.ok() ? accept(*library) : library.status();
    if (status.ok()) return status;
    std::error_code ignored;
    if (library.ok() || fs::exists(file, ignored)) rejections += Cat(" ", status.message(), ".");
  }
  return MYDEV_ERROR(kNotFound, "No usable ", wanted.title, " was found ",
                     chosen.empty() ? "in the nvidia wheels, CUDA_HOME, the library path or /usr/local/cuda"
                                    : Cat("at ", wanted.variable, ", '", chosen, "'"),
                     ".", rejections, " Run `pip install ", wanted.package, "`, or set ", wanted.variable,
                     " to the library or its folder.");
}

}  // namespace mydev::cuda
