// Waiting for queued work. Prefer these to the engine's own calls: they respect graph capture and the debug mode.
#pragma once

#include "csrc/core/status.h"
#include "csrc/runtime/stream.h"

namespace mydev {

absl::StatusOr<bool> IsDone(Stream stream);
absl::Status Synchronize(Stream stream);
absl::Status SynchronizeDevice(int device);

// Makes later work on `waiter` wait for the work now queued on `other`. The host does not wait.
absl::Status WaitStream(Stream waiter, Stream other);

// Called before the host waits for a stream, and may refuse. Null removes it.
using SynchronizeObserver = absl::Status (*)();
void SetSynchronizeObserver(SynchronizeObserver observer);
// For work that would wait for `stream` on any engine with queues. `action` completes "cannot ...".
absl::Status AnnounceSynchronize(Stream stream, std::string_view action);

}  // namespace mydev
