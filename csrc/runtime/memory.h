// Memory from the caching allocator, and copies of its bytes.
#pragma once

#include <cstddef>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/engine.h"

namespace mydev {

// Aligned to at least 64 bytes, and ordered with `stream`: dropping the buffer while work queued on that stream still
// uses it is safe. An empty buffer has a null pointer.
absl::StatusOr<BufferPtr> AllocateBuffer(size_t bytes, Stream stream);

// A contiguous, uninitialised tensor on the stream's device, in a buffer from AllocateBuffer().
absl::StatusOr<Tensor> Empty(DimSpan sizes, DType dtype, Stream stream);

// Keeps the memory from reuse until the work now queued on another stream is done. Ignores memory that is not ours.
void RecordStream(const Buffer& buffer, Stream stream);

// Copies in any direction, in order with the current stream of each device involved.
// With host memory on one side it returns when the copy is done, unless `non_blocking`. Then pageable memory is
// still safe to free or read at once, and pinned memory is kept from reuse until the copy is done.
absl::Status CopyBytes(Location to, Location from, size_t bytes, bool non_blocking = false);

}  // namespace mydev
