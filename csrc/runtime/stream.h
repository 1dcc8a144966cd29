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

inline Stream DefaultStream(int device) { return {.device = device}; }

// The calling thread's stream for a device that exists.
Stream CurrentStream(int device);
// Returns the stream that was current on that device.
Stream SetCurrentStream(Stream stream);

// The next stream of a small pool, as in torch.cuda. A negative priority is more urgent.
absl::StatusOr<Stream> StreamFromPool(int device, int priority = 0);
absl::StatusOr<Stream> StreamFromId(int device, int64_t id);

}  // namespace mydev
