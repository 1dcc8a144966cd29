#include <cstdint>

#include "csrc/runtime/capture.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/stream_pool.h"
#include "csrc/runtime/synchronize.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

// Python knows a stream by its device and its id.
mydev::Stream StreamAt(int index, int64_t id) { return Check(mydev::StreamFromId(ResolveDeviceIndex(index), id)); }

absl::Status WarnOfSynchronization() {
  TORCH_WARN("called a synchronizing CUDA operation on mydev");
  return absl::OkStatus();
}

absl::Status RefuseSynchronization() {
  return MYDEV_ERROR(
      kFailedPrecondition,
      "called a synchronizing CUDA operation on mydev. Allow it with torch.mydev.set_sync_debug_mode(0).");
}

void SetSyncDebugMode(int mode) {
  mydev::SetSynchronizeObserver(mode == 0 ? nullptr : mode == 1 ? WarnOfSynchronization : RefuseSynchronization);
}

}  // namespace

void BindStreams(pybind11::module_& module) {
  module.def("current_stream_id", [](int index) { return mydev::CurrentStream(ResolveDeviceIndex(index)).id; });
  module.def("set_current_stream", [](int index, int64_t id) { mydev::SetCurrentStream(StreamAt(index, id)); });
  module.def("stream_priority", [](int index, int64_t id) { return mydev::StreamPriority(StreamAt(index, id)); });
  module.def("stream_handle",
             [](int index, int64_t id) { return reinterpret_cast<uintptr_t>(StreamAt(index, id).native); });
  module.def("adopt_stream", [](int index, uintptr_t handle) {
    return Check(mydev::StreamFromNative(ResolveDeviceIndex(index), reinterpret_cast<void*>(handle))).id;
  });
  module.def("is_current_stream_capturing",
             [] { return mydev::CaptureOf(mydev::CurrentStream(mydev::CurrentDevice())) != nullptr; });
  module.def("set_sync_debug_mode", SetSyncDebugMode);
}

}  // namespace torch_mydev
