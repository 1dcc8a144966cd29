// Events: for ordering streams, waiting for them and timing them.
#pragma once

#include <memory>

#include "csrc/core/status.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/engine.h"

namespace mydev {

// A point in a stream's work. It belongs to the device where it is first recorded, and counts as done until then.
class Event {
 public:
  // `engine` is GetEngine() of runtime.h.
  explicit Event(Engine& engine, bool timing = false) : engine_(engine), timing_(timing) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  // Marks the work now queued on `stream`, in place of any earlier mark. Fails for another device's stream.
  absl::Status Record(Stream stream);
  // Makes later work on `stream`, of any device, wait for this event. The host does not wait.
  absl::Status Block(Stream stream) const;
  // Does not wait. This and Synchronize() fail for an event that was recorded during a graph capture.
  absl::StatusOr<bool> IsDone() const;
  // Makes the host wait until the event is done.
  absl::Status Synchronize() const;
  // For whoever has found it done and may now read results: the error of the work before it, such as a bad index.
  absl::Status TakeError() const { return native_ ? engine_.TakeEventError(native_) : absl::OkStatus(); }
  // Both events must have timing, be on one device, and be done.
  absl::StatusOr<float> MillisecondsUntil(const Event& end) const;

 private:
  absl::Status CheckNotCaptured() const;

  Engine& engine_;
  bool timing_;
  int device_ = 0;
  void* native_ = nullptr;
  bool captured_ = false;
  std::weak_ptr<Capture> capture_;
};

}  // namespace mydev
