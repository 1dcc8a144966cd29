// Streams, and which one each thread is using on each device.
#pragma once

#include <cstdint>

#include "csrc/core/status.h"

namespace mydev {

// A queue of work on one device. Streams live as long as the process; id 0 is a device's default stream.
struct Stream {
  int device = 0;
  int64_t id = 0;
  void* native = nullptr;  // The engine's own handle.

  bool operator==(const Stream&) const = default;
};

// The stream that is current until a thread sets another.
inline Stream DefaultStream(int device) { return {.device = device}; }

// The calling thread's stream for a device that exists.
Stream CurrentStream(int device);
// Makes it the calling thread's stream for its device, and returns the previous one. The current device stays.
Stream SetCurrentStream(Stream stream);

// The next stream of a small pool, as in torch.cuda. A negative priority is more urgent.
absl::StatusOr<Stream> StreamFromPool(int device, int priority = 0);
// The stream that has this id, which is also its c10::Stream's. Fails if the device has none.
absl::StatusOr<Stream> StreamFromId(int device, int64_t id);

}  // namespace mydev
