#include "csrc/runtime/threads.h"

#include <atomic>

#include "absl/container/flat_hash_set.h"
#include "csrc/runtime/fork.h"

namespace mydev {
namespace {

ThreadIds NumberedThreadIds() {
  static std::atomic<uint32_t> last = 0;
  thread_local const uint32_t number = ++last;
  return {number, number};
}

std::atomic<ThreadIds (*)()> thread_id_source = NumberedThreadIds;

struct LiveThreads {
  ForkSafeMutex mutex;
  absl::flat_hash_set<uint32_t> ids;
};

LiveThreads& GetLiveThreads() {
  static auto* const threads = new LiveThreads;
  return *threads;
}

class ThreadRegistration {
 public:
  ThreadRegistration() {
    const std::lock_guard lock(GetLiveThreads().mutex);
    GetLiveThreads().ids.insert(id_);
  }
  ThreadRegistration(const ThreadRegistration&) = delete;
  ThreadRegistration& operator=(const ThreadRegistration&) = delete;
  ~ThreadRegistration() {
    const std::lock_guard lock(GetLiveThreads().mutex);
    GetLiveThreads().ids.erase(id_);
  }

 private:
  uint32_t id_ = thread_id_source.load()().own;
};

}  // namespace

void SetThreadIdSource(ThreadIds (*source)()) { thread_id_source = source; }

void RegisterThread() { thread_local const ThreadRegistration registration; }

bool IsThreadAlive(uint32_t thread) {
  const std::lock_guard lock(GetLiveThreads().mutex);
  return GetLiveThreads().ids.contains(thread);
}

uint32_t ServedThread() {
  RegisterThread();
  return thread_id_source.load()().served;
}

}  // namespace mydev
