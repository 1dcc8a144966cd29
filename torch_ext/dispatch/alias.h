// On the host engine, device memory is host memory: tensors cross between mydev and the CPU without a copy.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <utility>

#include "torch_ext/dispatch/cpu_allocator.h"
#include "torch_ext/dispatch/twins.h"

namespace torch_mydev::host {

// One visit to the CPU. While it lives, what this thread allocates on the CPU is memory of the device.
class AliasScope {
 public:
  explicit AliasScope(int device);

  // A CPU tensor over the same memory, which it keeps alive. Aliases of one storage share a storage too, so ATen's
  // overlap checks hold. Tensors that are undefined or not on mydev are returned as they are.
  at::Tensor Alias(const at::Tensor& tensor);

  // A CPU result as a mydev tensor. It is copied only if its memory is not the device's.
  // Pass the only reference: then the tensor is converted in place.
  at::Tensor Adopt(at::Tensor result);

  // Gives `tensor` whatever sizes and memory an op gave its alias, as out= may.
  void WriteBack(const at::Tensor& tensor, const at::Tensor& alias);

 private:
  c10::Storage AliasStorage(const c10::Storage& storage);
  c10::Storage AdoptStorage(const c10::Storage& storage);
  c10::DataPtr AdoptMemory(const c10::Storage& storage) const;

  int device_;
  DeviceMemoryScope memory_;
  // Aliases are not the user's CPU tensors, so torch.autocast("cpu") must not lower their precision.
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::DispatchKey::AutocastCPU};
  Twins<c10::Storage> twins_;
};

}  // namespace torch_mydev::host
