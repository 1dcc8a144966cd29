#include "csrc/runtime/synchronize.h"

#include <atomic>

#include "csrc/runtime/capture.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/event.h"
#include "csrc/runtime/runtime.h"

namespace mydev {
namespace {

std::atomic<SynchronizeObserver> synchronize_observer = nullptr;

}  // namespace

absl::StatusOr<bool> IsDone(Stream stream) {
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(stream, "query the stream"));
  return GetEngine().IsStreamDone(stream);
}

absl::Status Synchronize(Stream stream) {
  MYDEV_RETURN_IF_ERROR(AnnounceSynchronize(stream, "synchronize the stream"));
  return GetEngine().SynchronizeStream(stream);
}

absl::Status SynchronizeDevice(int device) {
  MYDEV_RETURN_IF_ERROR(CheckDevice(device));
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(device, "synchronize the device"));
  return GetEngine().SynchronizeDevice(device);
}

absl::Status WaitStream(Stream waiter, Stream other) {
  if (waiter == other) return absl::OkStatus();
  Event event(GetEngine());
  MYDEV_RETURN_IF_ERROR(event.Record(other));
  return event.Block(waiter);
}

void SetSynchronizeObserver(SynchronizeObserver observer) { synchronize_observer = observer; }

absl::Status AnnounceSynchronize(Stream stream, std::string_view action) {
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(stream, action));
  const SynchronizeObserver observer = synchronize_observer;
  return observer ? observer() : absl::OkStatus();
}

}  // namespace mydev
