#include "torch_ext/device/startup.h"

#include <ATen/Context.h>

#include <atomic>
#include <mutex>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/fork.h"
#include "csrc/startup.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/autograd_threads.h"
#include "torch_ext/device/registration.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

std::atomic<bool> started = false;

// Runs when the library loads, where an exception would end the process.
const bool registered = [] {
  if (c10::is_privateuse1_backend_registered() && c10::get_privateuse1_backend() != mydev::kDeviceType) return false;
  if (c10::impl::hasDeviceGuardImpl(c10::kPrivateUse1)) return false;
  c10::register_privateuse1_backend(mydev::kDeviceType);
  RegisterGuard();
  RegisterAllocators();
  RegisterHooks();
  RegisterProfiler();
  return true;
}();

void StartOnce() {
  TORCH_CHECK(registered, "mydev cannot be used: PyTorch has room for one external device, and '",
              c10::get_privateuse1_backend(), "' was loaded first. Use each in a process of its own.");
  Check(mydev::Start());

  // Recursive, because installing the table may use the device.
  static auto* const mutex = new std::recursive_mutex;
  static bool installed = false;
  const std::lock_guard lock(*mutex);
  if (std::exchange(installed, true)) return;
  InstallOpTables();
  SettleAutogradThreads();
  started.store(true, std::memory_order_release);
  if (const mydev::EngineChoice& choice = mydev::GetEngineChoice(); choice.gpu_unusable) {
    TORCH_WARN("mydev runs on the host engine, because ", choice.reason,
               "\nSet MYDEV_ENGINE=host to choose that without this warning.");
  }
}

}  // namespace

void EnsureStarted() {
  if (HasStarted() && !mydev::InBadFork()) [[likely]]
    return;
  StartOnce();
  // Until ATen has done this, it takes no pointer for pinned.
  if (HasStarted()) at::globalContext().lazyInitDevice(c10::kPrivateUse1);
}

void StartForAten() { StartOnce(); }

bool HasStarted() { return started.load(std::memory_order_acquire); }

}  // namespace torch_mydev
