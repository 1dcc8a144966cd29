#pragma once

#include <memory>

#include "csrc/core/status.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/engine.h"

namespace mydev {

// A point in a stream's work. It belongs to the device where it is first recorded, and counts as done until then.
class Event {
 public:
  explicit Event(Engine& engine, bool timing = false) : engine_(engine), timing_(timing) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  absl::Status Record(Stream stream);
  // Makes later work on `stream`, of any device, wait for this event. The host does not wait.
  absl::Status Block(Stream stream) const;
  absl::StatusOr<bool> IsDone() const;
  absl::Status Synchronize() const;
  // For whoever has found it done and may now read results: the error of the work before it, such as a bad index.
  absl::Status TakeError() const { return native_ ? engine_.TakeEventError(native_) : absl::OkStatus(); }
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
