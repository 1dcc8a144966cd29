#include "csrc/cuda/driver/foreign_memory.h"

#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "csrc/cuda/driver/driver.h"
#include "csrc/runtime/activity.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/event.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

struct ForeignCopy {
  std::unique_ptr<Event> done;
  std::shared_ptr<void> owner;
};

struct ForeignCopies {
  std::mutex mutex;
  std::map<std::pair<int, int64_t>, std::deque<ForeignCopy>> by_stream;
};

ForeignCopies& GetForeignCopies() {
  static auto* const copies = new ForeignCopies;
  return *copies;
}

// A replay may still be running when its graph is dropped.
void KeepForGraph(Capture& capture, int device, std::shared_ptr<void> owner) {
  KeepObjectForReplay(capture, std::shared_ptr<void>(nullptr, [device, owner = std::move(owner)](void*) mutable {
                        ReleaseAfterUse(device, std::move(owner));
                      }));
}

}  // namespace

absl::StatusOr<int> DeviceOfForeignPointer(const void* pointer) {
  int device = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(AnyActiveDevice(), PointerGetAttribute, &device,
                                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, DevicePointer(pointer)),
                        "the address is not memory of a CUDA device");
  return device;
}

void ReleaseAfterUse(int device, std::shared_ptr<void> owner) {
  if (const CapturePtr capture = CaptureOn(device)) return KeepForGraph(*capture, device, std::move(owner));
  MYDEV_DRIVER_CALL(device, CtxSynchronize).IgnoreError();
}

absl::StatusOr<bool> IsForeignPinned(const void* pointer) {
  if (GetEngine().traits().host_memory || FindPinned(pointer)) return false;
  unsigned type = 0;
  MYDEV_RETURN_IF_ERROR(CallDriver(AnyActiveDevice(), "cuPointerGetAttribute", [&] {
    const CUresult result =
        Driver().PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, DevicePointer(pointer));
    return result == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : result;  // Its answer for pageable memory.
  }));
  return type == CU_MEMORYTYPE_HOST;
}

absl::Status CopyWithForeignPinned(Location to, Location from, size_t bytes, std::shared_ptr<void> owner) {
  ReleaseFinishedCopies();
  const bool upload = from.device == Location::kHost;
  const Stream stream = CurrentStream(upload ? to.device : from.device);
  {
    const ActivityScope activity(ActivityKind::kCopy, upload ? "Memcpy HtoD" : "Memcpy DtoH", stream);
    MYDEV_RETURN_IF_ERROR(GetEngine().Copy(to, from, bytes, stream));
  }
  if (const CapturePtr capture = CaptureOf(stream)) {
    KeepForGraph(*capture, stream.device, std::move(owner));
    return absl::OkStatus();
  }
  auto done = std::make_unique<Event>(GetEngine());
  if (absl::Status recorded = done->Record(stream); !recorded.ok()) {
    ReleaseAfterUse(stream.device, std::move(owner));
    return recorded;
  }
  ForeignCopies& copies = GetForeignCopies();
  const std::lock_guard lock(copies.mutex);
  copies.by_stream[{stream.device, stream.id}].push_back({std::move(done), std::move(owner)});
  return absl::OkStatus();
}

void ReleaseFinishedCopies() {
  if (IsAnyStreamCapturing()) return;
  std::vector<ForeignCopy> finished;  // Dropped after the lock, since an owner may run any code.
  ForeignCopies& copies = GetForeignCopies();
  const std::lock_guard lock(copies.mutex);
  for (auto& [stream, queue] : copies.by_stream) {
    for (; !queue.empty() && queue.front().done->IsDone().value_or(false); queue.pop_front()) {
      finished.push_back(std::move(queue.front()));
    }
  }
}

}  // namespace mydev::cuda
