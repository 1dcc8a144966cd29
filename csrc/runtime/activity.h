// A timeline of the work on the devices, for profilers. Each piece is timed by a pair of events on its stream.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/core/status.h"
#include "csrc/runtime/stream.h"

namespace mydev {

enum class ActivityKind : uint8_t { kKernel, kCopy };

struct Activity {
  ActivityKind kind;
  std::string name;
  Stream stream;
  uint64_t cause = 0;
  int64_t start_ns = 0;  // On the system clock.
  int64_t end_ns = 0;
};

void StartRecordingActivities();
// Waits for the recorded work.
absl::StatusOr<std::vector<Activity>> StopRecordingActivities();

// Labels this thread's activities with a number of the caller's choosing. Labels nest.
void PushActivityCause(uint64_t cause);
void PopActivityCause();

// How many ActivityScopes this thread has opened, recording or not.
uint64_t WorkQueuedByThread();

// Records what is queued on the stream during its life as one activity. Nearly free unless recording.
class ActivityScope {
 public:
  struct Timed;

  ActivityScope(ActivityKind kind, std::string_view name, Stream stream);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

 private:
  std::unique_ptr<Timed> timed_;
};

}  // namespace mydev
