#include "csrc/runtime/fork.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace mydev {
namespace {

std::atomic<bool> engine_forbidden_after_fork = false;
std::atomic<bool> in_bad_fork = false;

struct Mutexes {
  std::mutex mutex;
  std::vector<std::mutex*> members;
};

Mutexes& GetMutexes();

// Waits for one mutex at a time while holding no other, so the order in which threads nest them does not matter.
// Returns with the registry and all its members locked.
void LockAll() {
  Mutexes& registry = GetMutexes();
  registry.mutex.lock();
  std::vector<std::mutex*>& members = registry.members;
  while (!members.empty()) {
    members.front()->lock();
    const auto busy = std::find_if(members.begin() + 1, members.end(), [](auto* mutex) { return !mutex->try_lock(); });
    if (busy == members.end()) return;
    std::for_each(members.begin(), busy, [](auto* mutex) { mutex->unlock(); });
    std::iter_swap(members.begin(), busy);
  }
}

void UnlockAll() {
  Mutexes& registry = GetMutexes();
  for (std::mutex* mutex : registry.members) mutex->unlock();
  registry.mutex.unlock();
}

void EnterChild() {
  in_bad_fork = engine_forbidden_after_fork.load();
  UnlockAll();
}

Mutexes& GetMutexes() {
  static Mutexes* const registry = [] {
    auto* created = new Mutexes;
    pthread_atfork(LockAll, UnlockAll, EnterChild);
    return created;
  }();
  return *registry;
}

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  Mutexes& registry = GetMutexes();
  const std::lock_guard lock(registry.mutex);
  registry.members.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  Mutexes& registry = GetMutexes();
  const std::lock_guard lock(registry.mutex);
  std::erase(registry.members, this);
}

void ForbidEngineAfterFork() {
  GetMutexes();
  engine_forbidden_after_fork = true;
}

bool InBadFork() { return in_bad_fork.load(std::memory_order_relaxed); }

absl::Status CheckNotInBadFork() {
  MYDEV_REQUIRE(!InBadFork(), kFailedPrecondition,
                "Cannot use mydev in a forked subprocess once the parent has opened the CUDA driver. Use the 'spawn' "
                "start method of multiprocessing.");
  return absl::OkStatus();
}

}  // namespace mydev
