#include "csrc/runtime/activity.h"

#include <atomic>
#include <chrono>
#include <map>
#include <utility>

#include "csrc/runtime/event.h"
#include "csrc/runtime/fork.h"
#include "csrc/runtime/runtime.h"

namespace mydev {

struct ActivityScope::Timed {
  Activity activity;
  Event start{GetEngine(), /*timing=*/true};
  Event end{GetEngine(), /*timing=*/true};
};

namespace {

// Events give only differences, so one of them is tied to the host's clock.
struct Origin {
  Event event{GetEngine(), /*timing=*/true};
  int64_t time_ns = 0;
};

struct Timeline {
  std::map<int, Origin> origins;
  std::vector<std::unique_ptr<ActivityScope::Timed>> pieces;
};

struct Recorder {
  ForkSafeMutex mutex;
  Timeline timeline;
};

Recorder& GetRecorder() {
  static auto* const recorder = new Recorder;
  return *recorder;
}

std::atomic<bool> recording = false;
thread_local std::vector<uint64_t> causes;
thread_local uint64_t work_queued = 0;

absl::Status EnsureOrigin(Stream stream) {
  Recorder& recorder = GetRecorder();
  const std::lock_guard lock(recorder.mutex);
  Origin& origin = recorder.timeline.origins[stream.device];
  if (origin.time_ns != 0) return absl::OkStatus();
  MYDEV_RETURN_IF_ERROR(origin.event.Record(stream));
  // Unlike a synchronisation, a query leaves the errors that kernels flagged for the program to see.
  for (bool done = false; !done;) {
    MYDEV_ASSIGN_OR_RETURN(done, origin.event.IsDone());
  }
  origin.time_ns = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  return absl::OkStatus();
}

int64_t Nanoseconds(float milliseconds) { return static_cast<int64_t>(1e6 * milliseconds); }

}  // namespace

void StartRecordingActivities() { recording = true; }

absl::StatusOr<std::vector<Activity>> StopRecordingActivities() {
  recording = false;
  Recorder& recorder = GetRecorder();
  std::unique_lock lock(recorder.mutex);
  Timeline timeline = std::exchange(recorder.timeline, {});
  lock.unlock();

  std::vector<Activity> activities;
  for (const auto& piece : timeline.pieces) {
    const Origin& origin = timeline.origins[piece->activity.stream.device];
    MYDEV_RETURN_IF_ERROR(piece->end.Synchronize());
    MYDEV_ASSIGN_OR_RETURN(const float delay, origin.event.MillisecondsUntil(piece->start));
    MYDEV_ASSIGN_OR_RETURN(const float duration, piece->start.MillisecondsUntil(piece->end));
    Activity& activity = activities.emplace_back(std::move(piece->activity));
    activity.start_ns = origin.time_ns + Nanoseconds(delay);
    activity.end_ns = activity.start_ns + Nanoseconds(duration);
  }
  return activities;
}

void PushActivityCause(uint64_t cause) { causes.push_back(cause); }

void PopActivityCause() {
  if (!causes.empty()) causes.pop_back();
}

// A failure here loses one entry of the profile; the work itself will report it.
uint64_t WorkQueuedByThread() { return work_queued; }

ActivityScope::ActivityScope(ActivityKind kind, std::string_view name, Stream stream) {
  ++work_queued;
  if (!recording.load(std::memory_order_relaxed) || CaptureOf(stream) || !EnsureOrigin(stream).ok()) return;
  timed_ = std::make_unique<Timed>();
  timed_->activity = {kind, std::string(name), stream, causes.empty() ? 0 : causes.back()};
  if (!timed_->start.Record(stream).ok()) timed_.reset();
}

ActivityScope::~ActivityScope() {
  if (!timed_ || !timed_->end.Record(timed_->activity.stream).ok()) return;
  Recorder& recorder = GetRecorder();
  const std::lock_guard lock(recorder.mutex);
  if (recording) recorder.timeline.pieces.push_back(std::move(timed_));
}

}  // namespace mydev
