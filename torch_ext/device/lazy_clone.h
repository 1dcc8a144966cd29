// Tensor._lazy_clone(): storages that share a buffer until one of them is written.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/core/buffer.h"

namespace torch_mydev {

// Call before a write. A storage that shares its memory with a lazy clone gets a copy of its own.
void Materialize(const c10::Storage& storage);
inline void Materialize(const at::Tensor& tensor) {
  if (tensor.has_storage()) Materialize(tensor.storage());
}

// The buffer behind a pointer that is or was lazily cloned, or null.
const mydev::BufferPtr* FindLazilyClonedBuffer(const c10::DataPtr& pointer);

}  // namespace torch_mydev
