#include "csrc/cuda/libraries/nccl_library.h"

#include <utility>

#include "csrc/cuda/driver/loader.h"
#include "csrc/cuda/driver/toolkit.h"

namespace mydev::cuda::nccl {
namespace {

constexpr int kFirstUnknownNccl = 30000;

absl::StatusOr<Library> OpenNccl() {
  const ToolkitLibrary wanted = {"NCCL",           "MYDEV_NCCL_PATH",
                                 "nccl",           Cat("nvidia-nccl-cu", GetLibraries().nvrtc.major),
                                 {"libnccl.so.2"}, "libmydev_sim_nccl.so"};
  return Library::Open(wanted, "nccl", [](Library& library) -> absl::Status {
    MYDEV_REQUIRE(library.GetVersion(&library.version) == Result::kSuccess &&
                      std::cmp_greater_equal(library.version, Config().version) && library.version < kFirstUnknownNccl,
                  kFailedPrecondition, library.path, " has the version code ", library.version,
                  ", but NCCL 2, from 2.14 on, is needed");
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status Api::ToStatus(Result result) const {
  MYDEV_REQUIRE(result == Result::kSuccess || result == Result::kInProgress, kInternal,
                "NCCL failed: ", GetErrorString(result), " (", GetLastError(nullptr), ").");
  return absl::OkStatus();
}

const absl::StatusOr<Library>& GetLibrary() {
  static const auto* const library = new absl::StatusOr<Library>(OpenNccl());
  return *library;
}

}  // namespace mydev::cuda::nccl
