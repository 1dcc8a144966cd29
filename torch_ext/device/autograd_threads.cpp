#include "torch_ext/device/autograd_threads.h"

#include <c10/core/AutogradState.h>
#include <pthread.h>
#include <torch/csrc/autograd/engine.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/fork.h"

namespace torch_mydev {
namespace {

using torch::autograd::Engine;
using torch::autograd::ReadyQueue;

// PyTorch has no public way to these, so this names the engine's protected members. It is never instantiated.
struct EngineAccess : Engine {
  static auto& DeviceQueues() { return get_default_engine().*&EngineAccess::device_ready_queues_; }
  static void RenewOwnQueue() {
    (get_default_engine().*&EngineAccess::init_local_ready_queue)(std::make_shared<ReadyQueue>());
  }
  // For passes that nest deeply. Python's engine loses the pool in a fork.
  static void EnsureThreadPool() {
    auto& pool = get_default_engine().*&EngineAccess::thread_pool_shared_;
    if (!pool) pool = std::make_shared<ThreadPoolShared>();
  }
};

std::atomic<bool> has_device_threads = false;
std::atomic<bool> threads_were_lost = false;

void StartDeviceThreads() {
  static auto* const mutex = new mydev::ForkSafeMutex;
  const std::lock_guard lock(*mutex);
  if (has_device_threads) return;
  Engine& engine = Engine::get_default_engine();
  auto& queues = EngineAccess::DeviceQueues();
  if (threads_were_lost.exchange(false)) {
    engine.release_workers();
    queues.clear();
  }
  EngineAccess::EnsureThreadPool();
  for (auto device = static_cast<int>(queues.size()); device < mydev::DeviceCount(); ++device) {
    queues.push_back(std::make_shared<ReadyQueue>());
    std::thread thread(&Engine::thread_init, &engine, device, queues.back(), /*should_increment=*/true);
    // Python's exit waits for threads of this name, which must hold for one that has not run yet.
    pthread_setname_np(thread.native_handle(), "pt_autograd");
    thread.detach();
  }
  has_device_threads = true;
}

bool IsInBackward() { return torch::autograd::get_current_graph_task_id() >= 0; }

// A pass that fails on the calling thread leaves its other tasks, and their tensors, in that thread's queue until the
// next pass. A pass destroys its callbacks however it ends, so this one drops the queue then.
void DropQueueAfterPass() {
  const std::shared_ptr<void> drop(nullptr, [owner = std::this_thread::get_id()](void*) {
    if (owner == std::this_thread::get_id() && !IsInBackward()) EngineAccess::RenewOwnQueue();
  });
  Engine::get_default_engine().queue_callback([drop] {});
}

}  // namespace

void SettleAutogradThreads() {
  try {
    Engine::get_default_engine().initialize_device_threads_pool();
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): in a child that has lost another device's threads.
  }
  pthread_atfork(nullptr, nullptr, [] { threads_were_lost = has_device_threads.exchange(false) || threads_were_lost; });
}

void PrepareAutograd() {
  thread_local bool runs_next_pass = false;
  const bool uses_threads = c10::AutogradState::get_tls_state().get_multithreading_enabled();
  if (uses_threads && !has_device_threads) StartDeviceThreads();
  if (!IsInBackward()) {
    runs_next_pass = !uses_threads;
  } else if (std::exchange(runs_next_pass, false)) {
    DropQueueAfterPass();
  }
}

}  // namespace torch_mydev
