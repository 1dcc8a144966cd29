#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "csrc/cuda/driver/loader.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/device_name.h"
#include "csrc/runtime/fork.h"
#include "csrc/runtime/runtime.h"
#include "csrc/startup.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/registration.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/device/streams.h"
#include "torch_ext/dispatch/fallback_log.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;
using namespace py::literals;

py::dict EngineInfo() {
  if (!mydev::IsStarted()) Check(mydev::Start());
  const mydev::Engine& engine = mydev::GetEngine();
  return py::dict("name"_a = Name(engine.kind()), "reason"_a = mydev::GetEngineChoice().reason,
                  "device_count"_a = engine.device_count(), "host_memory"_a = engine.traits().host_memory,
                  "cache_dir"_a = mydev::GetSettings().cache_dir);
}

py::list OpenedLibraries() {
  py::list libraries;
  for (const auto& [role, path, version] : mydev::cuda::OpenedLibraries())
    libraries.append(py::make_tuple(role, path, version));
  return libraries;
}

py::dict Properties(int index) {
  const int device = ResolveDeviceIndex(index);
  const mydev::DeviceProperties& properties = mydev::GetEngine().properties(device);
  return py::dict("name"_a = properties.name, "uuid"_a = py::bytes(properties.uuid), "major"_a = properties.major,
                  "minor"_a = properties.minor, "total_memory"_a = mydev::AllocatorOf(device).TotalMemory(),
                  "multi_processor_count"_a = properties.multiprocessors,
                  "max_threads_per_multi_processor"_a = properties.max_threads_per_multiprocessor,
                  "shared_memory_per_block_optin"_a = properties.max_shared_memory_per_block,
                  "L2_cache_size"_a = properties.l2_cache_bytes);
}

bool CanAccessPeer(int index, int peer_index) {
  const int device = ResolveDeviceIndex(index);
  const int peer = ResolveDeviceIndex(peer_index);
  return device != peer && Check(mydev::GetEngine().CanAccessPeer(device, peer));
}

// Only the parts that the name has.
py::dict ParseDeviceName(const std::string& text) {
  const absl::StatusOr<mydev::PartialDeviceName> name = mydev::ParseDeviceName(text);
  if (!name.ok()) throw py::value_error(std::string(name.status().message()));
  py::dict parts;
  const auto add = [&](const char* key, const auto& part) {
    if (part) parts[key] = *part;
  };
  add("job", name->job);
  add("replica", name->replica);
  add("task", name->task);
  add("type", name->type);
  add("index", name->index);
  return parts;
}

}  // namespace

void BindDevices(py::module_& module) {
  // The wrapper turns the start-up's warnings into Python's.
  module.def("start", torch::wrap_pybind_function(EnsureStarted));
  module.def("has_started", HasStarted);
  module.def("check_available", [] { Check(mydev::CheckAvailable()); });
  module.def("count_devices", [] { return Check(mydev::CountDevices()); });
  module.def("in_bad_fork", mydev::InBadFork);
  module.def("engine_info", EngineInfo);
  module.def("opened_libraries", OpenedLibraries);
  module.def("fallback_counts", FallbackCounts);

  module.def("parse_device_name", ParseDeviceName);
  module.def("resolve_device", ResolveDeviceIndex);
  module.def("exchange_device", [](int index) { return mydev::SetCurrentDeviceUnchecked(ResolveDeviceIndex(index)); });
  module.def("device_properties", Properties);
  module.def("can_access_peer", CanAccessPeer);
}

}  // namespace torch_mydev
