#include "csrc/runtime/event.h"

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/fork.h"

namespace mydev {

Event::~Event() {
  if (native_ && !InBadFork()) engine_.DestroyEvent(device_, native_).IgnoreError();
}

absl::Status Event::Record(Stream stream) {
  if (!native_) {
    MYDEV_ASSIGN_OR_RETURN(native_, engine_.CreateEvent(stream.device, timing_));
    device_ = stream.device;
  }
  MYDEV_REQUIRE(stream.device == device_, kInvalidArgument, "an event of ", DeviceName(device_),
                " cannot be recorded on a stream of ", DeviceName(stream.device), ". Use one event for each device.");
  MYDEV_RETURN_IF_ERROR(engine_.RecordEvent(native_, stream));
  capture_ = CaptureOf(stream);
  captured_ = !capture_.expired();
  return absl::OkStatus();
}

absl::Status Event::Block(Stream stream) const {
  if (!native_) return absl::OkStatus();
  MYDEV_RETURN_IF_ERROR(engine_.WaitEvent(stream, native_));
  if (const CapturePtr capture = capture_.lock()) JoinCapture(capture, stream);
  return absl::OkStatus();
}

absl::StatusOr<bool> Event::IsDone() const {
  if (!native_) return true;
  MYDEV_RETURN_IF_ERROR(CheckNotCaptured());
  return engine_.IsEventDone(device_, native_);
}

absl::Status Event::Synchronize() const {
  if (!native_) return absl::OkStatus();
  MYDEV_RETURN_IF_ERROR(CheckNotCaptured());
  return engine_.SynchronizeEvent(device_, native_);
}

absl::StatusOr<float> Event::MillisecondsUntil(const Event& end) const {
  for (const Event* event : {this, &end}) {
    MYDEV_REQUIRE(event->timing_, kFailedPrecondition, "Both events must be created with enable_timing=True.");
    MYDEV_REQUIRE(event->native_, kFailedPrecondition, "Both events must be recorded before they are timed.");
    MYDEV_ASSIGN_OR_RETURN(const bool done, event->IsDone());
    MYDEV_REQUIRE(done, kFailedPrecondition, "Both events must be completed before they are timed. Synchronize first.");
  }
  MYDEV_REQUIRE(device_ == end.device_, kInvalidArgument, "Both events must be on one device, but they are on ",
                DeviceName(device_), " and ", DeviceName(end.device_), ".");
  return engine_.ElapsedMilliseconds(device_, native_, end.native_);
}

absl::Status Event::CheckNotCaptured() const {
  MYDEV_REQUIRE(!captured_, kFailedPrecondition,
                "this event was recorded during graph capture, so only streams can wait for it. Record it again "
                "outside the capture.");
  return absl::OkStatus();
}

}  // namespace mydev
