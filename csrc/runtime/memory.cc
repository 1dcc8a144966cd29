#include "csrc/runtime/memory.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "csrc/runtime/activity.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/synchronize.h"

namespace mydev {
namespace {

// A larger pageable upload waits, which costs less than pinning as much again.
constexpr size_t kLargestStagedUpload = size_t{16} << 20U;

absl::Status QueueCopy(Location to, Location from, size_t bytes, Stream stream) {
  const char* name = from.device == Location::kHost ? "Memcpy HtoD"
                     : to.device == Location::kHost ? "Memcpy DtoH"
                                                    : "Memcpy DtoD";
  const ActivityScope activity(ActivityKind::kCopy, name, stream);
  return GetEngine().Copy(to, from, bytes, stream);
}

absl::Status CopyBetweenDevices(Location to, Location from, size_t bytes) {
  const Stream source = CurrentStream(from.device);
  const Stream target = CurrentStream(to.device);
  MYDEV_RETURN_IF_ERROR(WaitStream(source, target));
  MYDEV_RETURN_IF_ERROR(QueueCopy(to, from, bytes, source));
  return WaitStream(target, source);
}

absl::Status CopyWithPinned(Location to, Location from, size_t bytes, Stream stream, BufferPtr pinned) {
  MYDEV_RETURN_IF_ERROR(QueueCopy(to, from, bytes, stream));
  RecordStream(*pinned, stream);
  if (const CapturePtr capture = CaptureOf(stream)) KeepForReplay(*capture, std::move(pinned));
  return absl::OkStatus();
}

absl::Status CopyWithHost(Location to, Location from, size_t bytes, bool non_blocking) {
  Engine& engine = GetEngine();
  const bool upload = from.device == Location::kHost;
  const Stream stream = CurrentStream(upload ? to.device : from.device);
  if (non_blocking) {
    if (engine.traits().host_memory) return QueueCopy(to, from, bytes, stream);
    if (BufferPtr pinned = FindPinned(upload ? from.data : to.data)) {
      return CopyWithPinned(to, from, bytes, stream, std::move(pinned));
    }
    if (upload && bytes <= kLargestStagedUpload && !CaptureOf(stream)) {
      MYDEV_ASSIGN_OR_RETURN(const BufferPtr staging, AllocatePinned(bytes));
      std::memcpy(staging->data(), from.data, bytes);
      return CopyWithPinned(to, {staging->data()}, bytes, stream, staging);
    }
  }
  MYDEV_RETURN_IF_ERROR(AnnounceSynchronize(stream, upload ? "wait for a copy from the CPU" : "read a value back"));
  MYDEV_RETURN_IF_ERROR(QueueCopy(to, from, bytes, stream));
  return engine.SynchronizeStream(stream);
}

}  // namespace

absl::StatusOr<BufferPtr> AllocateBuffer(size_t bytes, Stream stream) {
  return AllocatorOf(stream.device).Allocate(bytes, stream);
}

absl::StatusOr<Tensor> Empty(DimSpan sizes, DType dtype, Stream stream) {
  int64_t bytes = ElementSize(dtype);
  for (const int64_t size : sizes) {
    MYDEV_REQUIRE(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), kInvalidArgument,
                  "no tensor can have the sizes [", absl::StrJoin(sizes, ", "), "].");
  }
  MYDEV_ASSIGN_OR_RETURN(BufferPtr buffer, AllocateBuffer(bytes, stream));
  return Tensor(std::move(buffer), dtype, sizes, ContiguousStrides(sizes));
}

void RecordStream(const Buffer& buffer, Stream stream) { CachingAllocator::RecordStream(buffer, stream); }

absl::Status CopyBytes(Location to, Location from, size_t bytes, bool non_blocking) {
  if (bytes == 0) return absl::OkStatus();
  MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
  if (to.device != Location::kHost && from.device != Location::kHost) return CopyBetweenDevices(to, from, bytes);
  if (to.device != from.device) return CopyWithHost(to, from, bytes, non_blocking);
  std::memmove(to.data, from.data, bytes);
  return absl::OkStatus();
}

}  // namespace mydev
