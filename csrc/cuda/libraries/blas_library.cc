#include "csrc/cuda/libraries/blas_library.h"

#include <atomic>

#include "absl/strings/ascii.h"
#include "csrc/cuda/driver/toolkit.h"

namespace mydev::cuda {
namespace {

constexpr char kBlasRole[] = "cuBLASLt";
constexpr char kBlasVariable[] = "MYDEV_CUBLASLT_PATH";
constexpr int kOldestBlasMajor = 12;

std::atomic<const BlasLibrary*> loaded_blas = nullptr;

ToolkitLibrary WantedBlas(bool stand_in, int driver_major) {
  ToolkitLibrary wanted = {kBlasRole,
                           kBlasVariable,
                           stand_in ? nullptr : "cublas",
                           Cat("nvidia-cublas", driver_major == kOldestBlasMajor ? "-cu12" : ""),
                           {}};
  if (stand_in) wanted.file_names.emplace_back("libmydev_sim_blas.so");
  for (int major = driver_major; !stand_in && major >= kOldestBlasMajor; --major) {
    wanted.file_names.push_back(Cat("libcublasLt.so.", major));
  }
  return wanted;
}

absl::StatusOr<OpenedLibrary> BindBlas(const SharedLibrary& library, int driver_major, lt::Api& api) {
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
  const std::string choice = absl::AsciiStrToLower(ReadText("MYDEV_BLAS"));
  MYDEV_REQUIRE(choice.empty() || choice == "auto" || choice == "own" || choice == "cublaslt", kInvalidArgument,
                "MYDEV_BLAS is '", ReadText("MYDEV_BLAS"), "'. Set it to one of: auto, own, cublaslt.");
  BlasLibrary blas = {.demanded = choice == "cublaslt"};
  if (choice == "own") return OpenedLibrary{kBlasRole, "MYDEV_BLAS is own", "not used"};
  const bool chosen = !ReadPath(kBlasVariable).empty();
  if (simulated && !blas.demanded && !chosen) {
    return OpenedLibrary{kBlasRole, "the simulator runs our own kernels", "not used"};
  }

  absl::StatusOr<OpenedLibrary> opened;
  const absl::Status found =
      OpenToolkitLibrary(WantedBlas(simulated && !chosen, driver_major), [&](const SharedLibrary& library) {
        opened = BindBlas(library, driver_major, blas.api);
        return opened.status();
      });
  if (!found.ok()) {
    MYDEV_REQUIRE(!blas.demanded && !chosen, kFailedPrecondition, found.message(), " MYDEV_BLAS=own needs none.");
    return OpenedLibrary{kBlasRole, std::string(found.message()), "not found"};
  }
  if (loaded_blas == nullptr) loaded_blas = new BlasLibrary(blas);
  return opened;
}

const BlasLibrary* GetBlas() { return loaded_blas.load(std::memory_order_acquire); }

}  // namespace mydev::cuda
