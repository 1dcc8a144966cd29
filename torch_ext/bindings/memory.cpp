#include <ATen/core/CachingHostAllocator.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "csrc/runtime/allocators.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;
using namespace py::literals;

at::HostAllocator& Pinned() { return *at::getHostAllocator(c10::kPrivateUse1); }

py::dict ToDict(const c10::CachingAllocator::Stat& stat) {
  return py::dict("current"_a = stat.current, "peak"_a = stat.peak, "allocated"_a = stat.allocated,
                  "freed"_a = stat.freed);
}

py::dict HostMemoryStats() {
  const at::HostStats stats = Pinned().get_stats();
  return py::dict("allocations"_a = ToDict(stats.allocations), "allocated_bytes"_a = ToDict(stats.allocated_bytes),
                  "active_requests"_a = ToDict(stats.active_requests), "active_bytes"_a = ToDict(stats.active_bytes),
                  "num_host_alloc"_a = stats.num_host_alloc, "num_host_free"_a = stats.num_host_free);
}

// On the host engine, the memory of a CPU storage can be a device's. This is how processes share a tensor.
struct CpuStorageBuffer final : mydev::Buffer {
  CpuStorageBuffer(const c10::Storage& memory, int device)
      : Buffer(memory.mutable_data(), memory.nbytes(), device), memory(memory) {}

  c10::Storage memory;
};

void MoveToCpuStorage(const c10::Storage& storage, const c10::Storage& memory) {
  const mydev::BufferPtr* old = FindBuffer(storage.data_ptr());
  TORCH_CHECK(!old || old->use_count() == 1,
              "share_memory_(): this moves the tensor, and a graph or another library still uses its old memory. Share "
              "it before the capture or the export, or share a clone.");
  storage.set_data_ptr(ToDataPtr(std::make_shared<CpuStorageBuffer>(memory, storage.device().index())));
  storage.set_nbytes(memory.nbytes());
  storage.unsafeGetStorageImpl()->set_resizable(false);
}

std::optional<c10::Storage> CpuStorageBehind(const c10::Storage& storage) {
  const mydev::BufferPtr* buffer = FindBuffer(storage.data_ptr());
  const auto* found = buffer ? dynamic_cast<const CpuStorageBuffer*>(buffer->get()) : nullptr;
  return found ? std::optional(found->memory) : std::nullopt;
}

}  // namespace

void BindMemory(py::module_& module) {
  module.def("move_to_cpu_storage", MoveToCpuStorage);
  module.def("cpu_storage_behind", CpuStorageBehind);
  module.def("memory_fraction", [](int index) { return mydev::AllocatorOf(ResolveDeviceIndex(index)).fraction(); });
  module.def("set_memory_fraction", [](double fraction, int index) {
    Check(mydev::AllocatorOf(ResolveDeviceIndex(index)).SetFraction(fraction));
  });
  module.def("host_memory_stats", HostMemoryStats);
  module.def("reset_accumulated_host_memory_stats", [] { Pinned().reset_accumulated_stats(); });
  module.def("reset_peak_host_memory_stats", [] { Pinned().reset_peak_stats(); });
}

}  // namespace torch_mydev
