// ATen storages over backend buffers.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Storage.h>

#include "csrc/core/buffer.h"

namespace torch_mydev {

// A pointer on the buffer's mydev device that keeps the buffer alive.
c10::DataPtr ToDataPtr(mydev::BufferPtr buffer);

// The buffer behind a pointer from ToDataPtr(), or null for any other (from_blob, DLPack).
const mydev::BufferPtr* FindBuffer(const c10::DataPtr& pointer);

// Gives a storage from ToDataPtr() the kind of pointer that PyTorch's copy-on-write can share.
void MakeShareable(c10::StorageImpl& storage);

// Call before a write. A storage that shares its memory with a lazy clone gets a copy of its own.
void Materialize(const c10::Storage& storage);
inline void Materialize(const at::Tensor& tensor) {
  if (tensor.has_storage()) Materialize(tensor.storage());
}

}  // namespace torch_mydev
