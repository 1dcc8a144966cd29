#include "csrc/cuda/blas_library.h"

#include <atomic>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "csrc/cuda/shared_library.h"

namespace mydev::cuda {
namespace {

constexpr char kBlasRole[] = "cuBLASLt";
constexpr int kOldestBlasMajor = 12;

std::atomic<const BlasLibrary*> loaded_blas = nullptr;

std::string BlasSetting(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::string(absl::StripAsciiWhitespace(value)) : "";
}

std::vector<std::filesystem::path> BlasCandidates(const std::filesystem::path& chosen, bool simulated,
                                                  int driver_major) {
  std::error_code ignored;
  if (!chosen.empty() && !std::filesystem::is_directory(chosen, ignored)) return {chosen};
  if (chosen.empty() && simulated) return {OwnFolder() / "libmydev_sim_blas.so"};
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& folder : chosen.empty() ? ToolkitFolders("cublas") : std::vector{chosen}) {
    for (int major = driver_major; major >= kOldestBlasMajor; --major) {
      files.push_back(folder / Cat("libcublasLt.so.", major));
    }
  }
  return files;
}

absl::StatusOr<OpenedLibrary> OpenBlasFile(const std::filesystem::path& file, int driver_major, lt::Api& api) {
  MYDEV_ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open(file));
#define MYDEV_BIND(name, ...) MYDEV_RETURN_IF_ERROR(library.Require("cublasLt" #name, api.name));
  MYDEV_FOR_EACH_BLAS_FUNCTION(MYDEV_BIND)
#undef MYDEV_BIND
  const auto version = static_cast<int>(api.GetVersion());
  const int major = version / 10000;
  MYDEV_REQUIRE(major >= kOldestBlasMajor && major <= driver_major, kFailedPrecondition, library.path().string(),
                " is of CUDA ", major, ", but this driver takes ", kOldestBlasMajor, " to ", driver_major);
  return OpenedLibrary{kBlasRole, library.path(), Cat(major, ".", version / 100 % 100, ".", version % 100)};
}

}  // namespace

absl::StatusOr<OpenedLibrary> LoadBlas(bool simulated, int driver_major) {
  const std::string choice = absl::AsciiStrToLower(BlasSetting("MYDEV_BLAS"));
  MYDEV_REQUIRE(choice.empty() || choice == "auto" || choice == "own" || choice == "cublaslt", kInvalidArgument,
                "MYDEV_BLAS is '", BlasSetting("MYDEV_BLAS"), "'. Set it to one of: auto, own, cublaslt.");
  BlasLibrary blas = {.demanded = choice == "cublaslt"};
  if (choice == "own") return OpenedLibrary{kBlasRole, "MYDEV_BLAS is own", "not used"};
  if (simulated && !blas.demanded) return OpenedLibrary{kBlasRole, "the simulator runs our own kernels", "not used"};

  const std::string chosen = BlasSetting("MYDEV_CUBLASLT_PATH");
  std::string rejections;
  for (const std::filesystem::path& file : BlasCandidates(chosen, simulated, driver_major)) {
    absl::StatusOr<OpenedLibrary> opened = OpenBlasFile(file, driver_major, blas.api);
    if (opened.ok()) {
      if (loaded_blas == nullptr) loaded_blas = new BlasLibrary(blas);
      return opened;
    }
    std::error_code ignored;
    if (!absl::IsNotFound(opened.status()) || std::filesystem::exists(file, ignored)) {
      rejections += Cat(opened.status().message(), "; ");
    }
  }
  const std::string cure = Cat(rejections, "run `pip install nvidia-cublas", driver_major == 12 ? "-cu12" : "",
                               "`, or set MYDEV_CUBLASLT_PATH to the library or its folder");
  MYDEV_REQUIRE(!blas.demanded && chosen.empty(), kFailedPrecondition, "No usable cuBLASLt was found",
                chosen.empty() ? "" : Cat(" at MYDEV_CUBLASLT_PATH, '", chosen, "'"), ": ", cure,
                ". MYDEV_BLAS=own needs none.");
  return OpenedLibrary{kBlasRole, cure, "not found"};
}

const BlasLibrary* GetBlas() { return loaded_blas.load(std::memory_order_acquire); }

}  // namespace mydev::cuda
