#include "csrc/cuda/driver/loader.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "csrc/cuda/driver/shared_library.h"

namespace mydev::cuda {
namespace {

constexpr char kSimulatorFile[] = "libmydev_sim.so";
constexpr char kWslDriver[] = "/usr/lib/wsl/lib/libcuda.so.1";
constexpr int kOldestDriver = 12000;
constexpr char kOtherEngines[] = "set MYDEV_ENGINE to host or sim, which need no GPU.";

std::atomic<const Libraries*> loaded = nullptr;
std::mutex reports_mutex;

std::vector<OpenedLibrary>& Reports() {
  static auto* const reports = new std::vector<OpenedLibrary>;
  return *reports;
}

absl::StatusOr<SharedLibrary> OpenSimulator() {
  absl::StatusOr<SharedLibrary> library = SharedLibrary::Open(OwnFolder() / kSimulatorFile);
  if (!library.ok()) library = SharedLibrary::Open(kSimulatorFile);
  MYDEV_REQUIRE(library.ok(), kFailedPrecondition, "The simulator could not be opened (", library.status().message(),
                "). Reinstall torch_mydev, or put its lib folder on LD_LIBRARY_PATH.");
  return library;
}

absl::StatusOr<SharedLibrary> OpenDriver() {
  absl::StatusOr<SharedLibrary> library = SharedLibrary::Open("libcuda.so.1");
  if (library.ok()) return library;
  std::error_code ignored;
  // WSL has no /dev/nvidiactl, and its /dev/dxg stands for any make of GPU. Windows puts NVIDIA's library here.
  const bool in_wsl = std::filesystem::exists(kWslDriver, ignored);
  if (in_wsl) library = SharedLibrary::Open(kWslDriver);
  if (library.ok()) return library;
  MYDEV_REQUIRE(!in_wsl && !std::filesystem::exists("/dev/nvidiactl", ignored), kFailedPrecondition,
                "This machine has an NVIDIA GPU, but the driver's library could not be opened (",
                library.status().message(), "). Reinstall the NVIDIA driver; start a container with --gpus all.");
  return MYDEV_ERROR(kNotFound, "No NVIDIA driver was found (", library.status().message(), "). Install one, or ",
                     kOtherEngines);
}

std::string DriverVersionText(int version) { return Cat(version / 1000, ".", version % 1000 / 10); }

// Returns the driver's CUDA version. It is checked first, because an old driver also lacks some of the functions.
absl::StatusOr<int> BindDriver(const SharedLibrary& library, DriverApi& driver) {
  MYDEV_RETURN_IF_ERROR(library.Require("cuDriverGetVersion", driver.DriverGetVersion));
  int version = 0;
  MYDEV_REQUIRE(driver.DriverGetVersion(&version) != CUDA_ERROR_STUB_LIBRARY, kNotFound, library.path().string(),
                " is the toolkit's stub, not an NVIDIA driver. Take it off the library path, or ", kOtherEngines);
  MYDEV_REQUIRE(version >= kOldestDriver, kFailedPrecondition, "The NVIDIA driver supports only CUDA ",
                DriverVersionText(version), ", and CUDA 12 or later is needed. Update it to version 525 or newer.");
#define MYDEV_BIND(name, symbol) MYDEV_RETURN_IF_ERROR(library.Require(#symbol, driver.name));
  MYDEV_FOR_EACH_DRIVER_FUNCTION(MYDEV_BIND)
#undef MYDEV_BIND
  library.Find("mydevSimLastError", driver.LastErrorDetails);
  return version;
}

absl::Status InitializeDriver(const DriverApi& driver) {
  const CUresult result = driver.Init(0);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  MYDEV_REQUIRE(result != CUDA_ERROR_NO_DEVICE, kNotFound,
                "The NVIDIA driver sees no GPU. Check CUDA_VISIBLE_DEVICES, or ", kOtherEngines);
  return MYDEV_ERROR(kFailedPrecondition, "The driver did not start: ", driver.Describe(result),
                     ". Check that nvidia-smi works (an updated driver needs a reboot) and that this process was not "
                     "forked from one that uses CUDA, or ",
                     kOtherEngines);
}

}  // namespace

absl::Status LoadLibraries(const Settings& settings) {
  MYDEV_ASSIGN_OR_RETURN(const SharedLibrary library,
                         settings.engine == EngineKind::kSim ? OpenSimulator() : OpenDriver());
  Libraries libraries;
  MYDEV_ASSIGN_OR_RETURN(const int version, BindDriver(library, libraries.driver));
  // Asking the library, not the setting, keeps reports true when the simulator is installed under the driver's name.
  if (void (*configure)(int, int) = nullptr; library.Find("mydevSimConfigure", configure)) {
    configure(settings.device_count, settings.sim_strict);
    libraries.kind = EngineKind::kSim;
    libraries.traits.share_blocks = !settings.sim_strict;
    libraries.driver_wants_ptx = true;
  }
  // As in torch.cuda, so that compute-sanitizer knows where each tensor ends.
  if (ReadText("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1") libraries.traits.share_blocks = false;
  MYDEV_RETURN_IF_ERROR(InitializeDriver(libraries.driver));
  libraries.driver_major = version / 1000;
  MYDEV_ASSIGN_OR_RETURN(libraries.nvrtc, OpenNvrtc(libraries.driver_major));
  ReportLibrary({"driver", library.path(), DriverVersionText(version)});
  ReportLibrary({"NVRTC", libraries.nvrtc.path, Cat(libraries.nvrtc.major, ".", libraries.nvrtc.minor)});
  // After a start that failed later on, the settings may name another driver.
  loaded = new Libraries(std::move(libraries));
  return absl::OkStatus();
}

const Libraries& GetLibraries() { return *loaded.load(std::memory_order_acquire); }

void ReportLibrary(const OpenedLibrary& library) {
  const std::lock_guard lock(reports_mutex);
  const auto known = std::ranges::find(Reports(), library.role, &OpenedLibrary::role);
  (known == Reports().end() ? Reports().emplace_back() : *known) = library;
}

std::vector<OpenedLibrary> OpenedLibraries() {
  const std::lock_guard lock(reports_mutex);
  return Reports();
}

}  // namespace mydev::cuda
