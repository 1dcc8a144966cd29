#include "torch_ext/dispatch/alias.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "csrc/runtime/memory.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/layout.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/allocator.h"
#include "torch_ext/device/host_capture.h"

namespace torch_mydev::host {

AliasScope::AliasScope(int device) : device_(device), memory_(device) { DeclineDuringCapture(); }

at::Tensor AliasScope::Alias(const at::Tensor& tensor) {
  if (!bridge::IsMydevTensor(tensor)) return tensor;
  return ViewLike(tensor, AliasStorage(tensor.storage()), c10::DispatchKey::CPU);
}

at::Tensor AliasScope::Adopt(at::Tensor result) {
  if (!result.defined() || !result.is_cpu()) return result;
  if (result.layout() != at::kStrided || result.is_nested() || result.is_quantized()) {
    return result.to(bridge::ToAtenDevice(device_));
  }
  c10::Storage storage = AdoptStorage(result.storage());
  c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  if (result.use_count() > 1 || impl.autograd_meta() || !impl.allow_tensor_metadata_change()) {
    return ViewLike(result, std::move(storage), c10::DispatchKey::PrivateUse1);
  }
  impl._change_backend_component_keys(storage.device());
  impl.set_storage_keep_dtype(std::move(storage));
  return result;
}

void AliasScope::WriteBack(const at::Tensor& tensor, const at::Tensor& alias) {
  if (tensor.is_same(alias)) return;
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  c10::Storage storage = AdoptStorage(alias.storage());
  if (storage.data() != alias.storage().data()) {
    storage.set_data_ptr_noswap(AdoptMemory(alias.storage()));
    storage.set_nbytes(alias.storage().nbytes());
  }
  if (!storage.is_alias_of(tensor.storage())) impl.set_storage_keep_dtype(std::move(storage));
  if (tensor.sizes() != alias.sizes() || tensor.strides() != alias.strides() ||
      tensor.storage_offset() != alias.storage_offset()) {
    impl.set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
  }
}

c10::Storage AliasScope::AliasStorage(const c10::Storage& storage) {
  if (const c10::Storage* cpu = twins_.Find(storage.unsafeGetStorageImpl())) return *cpu;
  c10::DataPtr pointer = ToDataPtr(bridge::GetBuffer(storage));
  pointer.unsafe_set_device(c10::Device(c10::kCPU));
  c10::Storage cpu(c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(pointer), c10::GetCPUAllocator(),
                   storage.resizable());
  twins_.Add(storage, cpu);
  return cpu;
}

c10::Storage AliasScope::AdoptStorage(const c10::Storage& storage) {
  if (const c10::Storage* device = twins_.Find(storage.unsafeGetStorageImpl())) return *device;
  c10::Storage device(c10::Storage::use_byte_size_t(), storage.nbytes(), AdoptMemory(storage), DeviceAllocator(),
                      /*resizable=*/true);
  twins_.Add(device, storage);
  return device;
}

c10::DataPtr AliasScope::AdoptMemory(const c10::Storage& storage) const {
  mydev::BufferPtr buffer = FindLentBuffer(storage.data_ptr());
  if (!buffer || buffer->device() != device_) {
    buffer = Check(mydev::AllocateBuffer(storage.nbytes(), mydev::CurrentStream(device_)));
    if (storage.nbytes() > 0) std::memcpy(buffer->data(), storage.data(), storage.nbytes());
  }
  return ToDataPtr(std::move(buffer));
}

}  // namespace torch_mydev::host
