#include "csrc/startup.h"

#include <memory>
#include <mutex>
#include <utility>

#include "csrc/cuda/driver/cuda_engine.h"
#include "csrc/cuda/driver/shared_library.h"
#include "csrc/cuda/libraries/blas_library.h"
#include "csrc/host/host_engine.h"
#include "csrc/runtime/fork.h"
#include "csrc/runtime/runtime.h"

namespace mydev {
namespace {

EngineChoice& MutableChoice() {
  static auto* const choice = new EngineChoice;
  return *choice;
}

absl::StatusOr<std::unique_ptr<Engine>> CreateCudaEngine(const Settings& settings) {
  MYDEV_ASSIGN_OR_RETURN(auto engine, cuda::CreateEngine(settings));
  MYDEV_RETURN_IF_ERROR(cuda::LoadBlas());
  return engine;
}

absl::StatusOr<std::unique_ptr<Engine>> ChooseEngine(const Settings& settings, EngineChoice& choice) {
  if (settings.engine) {
    choice = {.reason = Cat("MYDEV_ENGINE is ", Name(*settings.engine))};
    if (settings.engine == EngineKind::kHost) return host::CreateEngine(settings);
    MYDEV_ASSIGN_OR_RETURN(auto engine, CreateCudaEngine(settings), choice.reason,
                           ", but that engine cannot start (MYDEV_ENGINE=host needs no GPU)");
    return engine;
  }
  auto gpu = CreateCudaEngine(settings);
  if (gpu.ok()) {
    choice = {.reason = "an NVIDIA GPU was found"};
    return gpu;
  }
  const bool unusable = !absl::IsNotFound(gpu.status());
  choice = {Cat(unusable ? "the NVIDIA GPU cannot be used: " : "no NVIDIA GPU was found: ", gpu.status().message()),
            unusable};
  return host::CreateEngine(settings);
}

}  // namespace

absl::Status Start() {
  if (IsStarted()) return CheckNotInBadFork();
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  if (IsStarted()) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  MYDEV_ASSIGN_OR_RETURN(auto engine, ChooseEngine(settings, MutableChoice()));
  InstallEngine(std::move(engine), settings);
  return absl::OkStatus();
}

absl::Status CheckAvailable() {
  if (IsStarted()) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  return settings.engine == EngineKind::kCuda ? Start() : absl::OkStatus();
}

absl::StatusOr<int> CountDevices() {
  if (!IsStarted()) {
    MYDEV_ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
    const bool may_use_gpu =
        settings.engine ? settings.engine == EngineKind::kCuda : cuda::SharedLibrary::Open("libcuda.so.1").ok();
    if (!may_use_gpu) return settings.device_count;
    MYDEV_RETURN_IF_ERROR(Start());
  }
  return GetEngine().device_count();
}

const EngineChoice& GetEngineChoice() { return MutableChoice(); }

}  // namespace mydev
