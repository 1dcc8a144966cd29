#include "torch_ext/device/autograd_threads.h"

#include <torch/csrc/autograd/engine.h>

#include "csrc/runtime/device_mapper.h"

namespace torch_mydev {
namespace {

using torch::autograd::Engine;

// PyTorch has no public way to ask, so this names the engine's protected members. It is never instantiated.
struct EngineAccess : Engine {
  static bool HasRunBackward() { return get_default_engine().*&EngineAccess::thread_pool_shared_ != nullptr; }
  static int DeviceThreads() { return (get_default_engine().*&EngineAccess::device_ready_queues_).size(); }
  static void StartDeviceThreads() { (get_default_engine().*&EngineAccess::start_device_threads)(); }
};

const bool loaded_after_backward = EngineAccess::HasRunBackward();

}  // namespace

void EnsureAutogradThreads() {
  if (!loaded_after_backward) return;
  const int threads = EngineAccess::DeviceThreads();
  if (threads == 0) {
    EngineAccess::StartDeviceThreads();
  } else if (threads < mydev::DeviceCount()) {
    TORCH_WARN("torch_mydev was imported after the first backward pass, so backward will fail on ",
               mydev::DeviceName(threads), " and above. Import it at the start of the program.");
  }
}

}  // namespace torch_mydev
