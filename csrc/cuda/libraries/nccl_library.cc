#include "csrc/cuda/libraries/nccl_library.h"

#include <utility>

#include "csrc/cuda/driver/loader.h"
#include "csrc/cuda/driver/toolkit.h"

namespace mydev::cuda::nccl {
namespace {

constexpr int kFirstUnknownNccl = 30000;

absl::StatusOr<Library> OpenNccl() {
  const bool simulated = GetLibraries().kind == EngineKind::kSim;
  const ToolkitLibrary wanted = {"NCCL",
                                 "MYDEV_NCCL_PATH",
                                 simulated ? nullptr : "nccl",
                                 Cat("nvidia-nccl-cu", GetLibraries().nvrtc.major),
                                 {simulated ? "libmydev_sim_nccl.so" : "libnccl.so.2"}};
  Library library;
  const auto bind = [&](const SharedLibrary& opened) -> absl::Status {
    // First, because an old release also lacks some of the functions.
    MYDEV_RETURN_IF_ERROR(opened.Require("ncclGetVersion", library.GetVersion));
    MYDEV_REQUIRE(library.GetVersion(&library.version) == Result::kSuccess &&
                      std::cmp_greater_equal(library.version, Config().version) && library.version < kFirstUnknownNccl,
                  kFailedPrecondition, opened.path().string(), " has the version code ", library.version,
                  ", but NCCL 2, from 2.14 on, is needed");
#define MYDEV_BIND(name, ...) MYDEV_RETURN_IF_ERROR(opened.Require("nccl" #name, library.name));
    MYDEV_FOR_EACH_NCCL_FUNCTION(MYDEV_BIND)
#undef MYDEV_BIND
    return absl::OkStatus();
  };
  MYDEV_RETURN_IF_ERROR(OpenToolkitLibrary(wanted, bind));
  return library;
}

}  // namespace

absl::Status Library::ToStatus(Result result) const {
  MYDEV_REQUIRE(result == Result::kSuccess || result == Result::kInProgress, kInternal,
                "NCCL failed: ", GetErrorString(result), " (", GetLastError(nullptr), ").");
  return absl::OkStatus();
}

const absl::StatusOr<Library>& GetLibrary() {
  static const auto* const library = new absl::StatusOr<Library>(OpenNccl());
  return *library;
}

}  // namespace mydev::cuda::nccl
