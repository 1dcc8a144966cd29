// The parts of the stream registry that only interoperation needs.
#pragma once

#include "csrc/core/status.h"
#include "csrc/runtime/stream.h"

namespace mydev {

// Adopts a stream that another library made and must keep alive. The same handle always gives the same stream.
absl::StatusOr<Stream> StreamFromNative(int device, void* native);

// -1 for the urgent streams of the pool, otherwise 0.
int StreamPriority(Stream stream);

}  // namespace mydev
