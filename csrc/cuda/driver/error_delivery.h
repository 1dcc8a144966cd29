// The engine's side of device_errors.h.
//
// An error belongs to a point in a stream. Every wait that is ordered after that point returns it, be it for that
// stream, for an event, or for a stream that has waited for either. Each thread gets it once, and it is over when the
// thread that queued the work has had it: so a thread that shares the stream cannot take it away.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "csrc/core/status.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// The work that comes before some point: for each stream, the last of its tickets.
using VectorClock = absl::InlinedVector<std::pair<int32_t, int64_t>, 4>;

// Allocates the device's error log now, which graph capture would not allow later.
absl::Status PrepareErrorLog(int device);

void NoteEventRecorded(void* event, Stream stream);
void NoteEventAwaited(void* event, Stream stream);
void NoteEventDestroyed(void* event);
// Queues what makes the errors of a graph's next launch belong to `stream` and to this thread.
absl::Status NoteReplay(const CapturePtr& capture, Stream stream);

// Read these before waiting, so that they hold no work that another thread queues meanwhile.
VectorClock ClockOfStream(Stream stream);
VectorClock ClockOfDevice(int device);
VectorClock ClockOfEvent(void* event);

// The first error that this thread is due from work that has finished.
absl::Status TakeError(const VectorClock& finished);

// For a failure that the host has found in work that `thread` queued. It belongs to every stream of the device.
void ReportErrorFromHost(int device, uint32_t thread, const absl::Status& error);

}  // namespace mydev::cuda
