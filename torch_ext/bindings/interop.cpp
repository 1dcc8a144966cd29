#include <ATen/DLConvertor.h>
#include <ATen/ops/empty.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <optional>
#include <vector>

#include "csrc/cuda/driver/foreign_memory.h"
#include "csrc/cuda/driver/shared_memory.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;
using namespace py::literals;

constexpr char kVersionedCapsule[] = "dltensor_versioned";

bool EngineUsesHostMemory() { return mydev::GetEngine().traits().host_memory; }

// Bytes of `owner`, which the tensor keeps alive. Without a device, they are on the CPU.
at::Tensor BorrowBytes(uintptr_t address, int64_t bytes, std::optional<int> index, py::object owner) {
  const c10::Device device = index ? bridge::ToAtenDevice(ResolveDeviceIndex(*index)) : c10::Device(c10::kCPU);
  const auto give_back = [device, owner = owner.release()](void*) {
    if (!Py_IsInitialized()) return;
    std::shared_ptr<void> reference(nullptr, [owner](void*) {
      if (!Py_IsInitialized()) return;
      const py::gil_scoped_acquire gil;
      owner.dec_ref();
    });
    // The owner may reuse the memory at once, and knows nothing of our streams.
    if (!device.is_cpu() && !EngineUsesHostMemory()) mydev::cuda::ReleaseAfterUse(device.index(), std::move(reference));
  };
  const c10::Storage storage(
      c10::Storage::use_byte_size_t(), bytes,
      c10::InefficientStdFunctionContext::makeDataPtr(reinterpret_cast<void*>(address), give_back, device),
      /*allocator=*/nullptr, /*resizable=*/false);
  return at::empty({0}, at::TensorOptions(at::kByte).device(device)).set_(storage);
}

// It has a storage of its own, so resizing the tensor cannot free the memory under a consumer.
at::Tensor ExportedAlias(const at::Tensor& tensor) {
  const mydev::BufferPtr buffer = bridge::GetBuffer(tensor.storage());
  const c10::Storage storage(c10::Storage::use_byte_size_t(), buffer->size(), ToDataPtr(buffer), /*allocator=*/nullptr,
                             /*resizable=*/false);
  return at::empty({0}, tensor.options()).set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());
}

// On the host engine, only for memory of our allocator.
std::optional<int> DeviceOfAddress(uintptr_t address) {
  EnsureStarted();
  const auto* pointer = reinterpret_cast<const void*>(address);
  const std::optional<int> ours = mydev::DeviceOfPointer(pointer);
  return ours || EngineUsesHostMemory() ? ours : Check(mydev::cuda::DeviceOfForeignPointer(pointer));
}

std::pair<py::bytes, int64_t> ShareMemory(uintptr_t address, int index) {
  const auto shared =
      Check(mydev::cuda::ShareMemory(reinterpret_cast<const void*>(address), ResolveDeviceIndex(index)));
  return {py::bytes(shared.handle), shared.offset};
}

// The address, and an object that keeps it valid.
std::pair<uintptr_t, py::capsule> OpenSharedMemory(const std::string& handle, int64_t offset, int index) {
  using Memory = std::shared_ptr<void>;
  const Memory memory = Check(mydev::cuda::OpenSharedMemory({handle, offset}, ResolveDeviceIndex(index)));
  return {reinterpret_cast<uintptr_t>(memory.get()),
          py::capsule(new Memory(memory), [](void* owner) { delete static_cast<Memory*>(owner); })};
}

bool IsVersioned(const py::capsule& capsule) {
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), kVersionedCapsule);
  TORCH_CHECK_VALUE(versioned || PyCapsule_IsValid(capsule.ptr(), "dltensor"),
                    "expected a DLPack capsule that has not been used. Each can be imported only once.");
  return versioned;
}

DLTensor& TensorIn(const py::capsule& capsule) {
  return IsVersioned(capsule) ? capsule.get_pointer<DLManagedTensorVersioned>()->dl_tensor
                              : capsule.get_pointer<DLManagedTensor>()->dl_tensor;
}

template <class Managed>
py::capsule TakeOwnership(py::capsule& capsule, const char* used_name) {
  py::capsule owner(capsule.get_pointer(), [](void* pointer) {
    if (auto* managed = static_cast<Managed*>(pointer); managed->deleter) managed->deleter(managed);
  });
  capsule.set_name(used_name);
  return owner;
}

py::dict OpenDlpack(py::capsule capsule) {
  const bool versioned = IsVersioned(capsule);
  const auto* header = versioned ? capsule.get_pointer<DLManagedTensorVersioned>() : nullptr;
  TORCH_CHECK_VALUE(!header || header->version.major == 1, "only version 1 of DLPack is supported.");
  const DLTensor& tensor = TensorIn(capsule);
  const auto dims = [&](const int64_t* values) {
    return values ? std::optional(std::vector(values, values + tensor.ndim)) : std::nullopt;
  };
  py::dict fields("address"_a = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
                  "shape"_a = dims(tensor.shape), "strides"_a = dims(tensor.strides),
                  "dtype"_a = py::cast(at::toScalarType(tensor.dtype)),
                  "device"_a = std::pair<int, int>(tensor.device.device_type, tensor.device.device_id),
                  "read_only"_a = header && (header->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0);
  fields["owner"] = versioned ? TakeOwnership<DLManagedTensorVersioned>(capsule, "used_dltensor_versioned")
                              : TakeOwnership<DLManagedTensor>(capsule, "used_dltensor");
  return fields;
}

}  // namespace

void BindInterop(py::module_& module) {
  module.def("exported_alias", ExportedAlias);
  module.def("borrow_bytes", BorrowBytes);
  module.def("device_of_address", DeviceOfAddress);
  module.def("share_memory", ShareMemory);
  module.def("open_shared_memory", OpenSharedMemory);
  module.def("open_dlpack", OpenDlpack);
  module.def("set_dlpack_device", [](const py::capsule& capsule, int type, int id) {
    TensorIn(capsule).device = {static_cast<DLDeviceType>(type), id};
  });
}

}  // namespace torch_mydev
