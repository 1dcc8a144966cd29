#include "csrc/cuda/libraries/blas_library.h"

#include <atomic>
#include <string>

#include "absl/strings/ascii.h"
#include "csrc/core/settings.h"
#include "csrc/cuda/driver/loader.h"

namespace mydev::cuda {
namespace {

constexpr char kBlasRole[] = "cuBLASLt";
constexpr char kBlasVariable[] = "MYDEV_CUBLASLT_PATH";
constexpr int kOldestBlasMajor = 12;

std::atomic<const BlasLibrary*> loaded_blas = nullptr;

absl::StatusOr<OptionalLibrary<lt::Api>> OpenBlas(const char* stand_in) {
  const int newest = GetLibraries().driver_major;
  ToolkitLibrary wanted = {kBlasRole, kBlasVariable,
                           "cublas",  Cat("nvidia-cublas", newest == kOldestBlasMajor ? "-cu12" : ""),
                           {},        stand_in};
  for (int major = newest; major >= kOldestBlasMajor; --major)
    wanted.file_names.push_back(Cat("libcublasLt.so.", major));
  return OptionalLibrary<lt::Api>::Open(wanted, "cublasLt", [&](auto& library) -> absl::Status {
    library.version = static_cast<int>(library.GetVersion());
    const int major = library.version / 10000;
    MYDEV_REQUIRE(major >= kOldestBlasMajor && major <= newest, kFailedPrecondition, library.path, " is of CUDA ",
                  major, ", but this driver takes ", kOldestBlasMajor, " to ", newest);
    return absl::OkStatus();
  });
}

}  // namespace

void BlasLibrary::Report(std::string_view remark) const {
  ReportLibrary({kBlasRole, path, Cat(version / 10000, ".", version / 100 % 100, ".", version % 100, remark)});
}

absl::Status LoadBlas() {
  const std::string choice = absl::AsciiStrToLower(ReadText("MYDEV_BLAS"));
  MYDEV_REQUIRE(choice.empty() || choice == "auto" || choice == "own" || choice == "cublaslt", kInvalidArgument,
                "MYDEV_BLAS is '", ReadText("MYDEV_BLAS"), "'. Set it to one of: auto, own, cublaslt.");
  const bool demanded = choice == "cublaslt";
  const bool chosen = !ReadPath(kBlasVariable).empty();
  if (choice == "own") {
    ReportLibrary({kBlasRole, "MYDEV_BLAS is own", "not used"});
  } else if (GetLibraries().kind == EngineKind::kSim && !demanded && !chosen) {
    ReportLibrary({kBlasRole, "the simulator runs our own kernels", "not used"});
  } else if (const auto opened = OpenBlas(chosen ? nullptr : "libmydev_sim_blas.so"); opened.ok()) {
    loaded_blas = new BlasLibrary{*opened, demanded};
    GetBlas()->Report();
  } else {
    MYDEV_REQUIRE(!demanded && !chosen, kFailedPrecondition, opened.status().message(), " MYDEV_BLAS=own needs none.");
    ReportLibrary({kBlasRole, std::string(opened.status().message()), "not found"});
  }
  return absl::OkStatus();
}

const BlasLibrary* GetBlas() { return loaded_blas.load(std::memory_order_acquire); }

}  // namespace mydev::cuda
