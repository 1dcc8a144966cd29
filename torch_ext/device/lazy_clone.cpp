// Tensor._lazy_clone(): storages that share a buffer until one of them is written.
#include <ATen/ops/_lazy_clone_native.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/COW.h>
#include <torch/library.h>

#include <array>

#include "csrc/core/settings.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/synchronize.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/device/allocator.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

// PyTorch makes the copy through the storage's allocator, without making the storage's device current.
struct CopyAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override { return ToDataPtr(Check(mydev::AllocateBuffer(bytes, stream()))); }

  // It waits, since the other storage may be written next, from any stream.
  void copy_data(void* to, const void* from, size_t bytes) const override {
    const c10::StreamGuard guard(ToTorchStream(stream()));
    DeviceAllocator()->copy_data(to, from, bytes);
    Check(mydev::Synchronize(stream()));
  }

  // The copy is no part of a graph.
  mydev::Stream stream() const {
    const mydev::Stream current = mydev::CurrentStream(device);
    return mydev::CaptureOf(current) ? mydev::DefaultStream(device) : current;
  }

  int device = 0;
};

c10::Allocator* CopyAllocatorOf(int device) {
  static auto* const allocators = [] {
    auto* all = new std::array<CopyAllocator, mydev::kMaxDevices>;
    for (int ordinal = 0; ordinal < mydev::kMaxDevices; ++ordinal) (*all)[ordinal].device = ordinal;
    return all;
  }();
  return &(*allocators)[device];
}

at::Tensor LazyClone(const at::Tensor& self) {
  if (mydev::IsAnyStreamCapturing()) return self.clone();
  c10::StorageImpl& storage = *self.storage().unsafeGetStorageImpl();
  if (!c10::impl::cow::is_cow_data_ptr(storage.data_ptr())) {
    const mydev::BufferPtr* buffer = FindBuffer(storage.data_ptr());
    // Memory that others hold too, such as NumPy, may change at any time.
    if (!buffer || buffer->use_count() > 1 || storage.nbytes() == 0) return self.clone();
    MakeShareable(storage);
    storage.set_allocator(CopyAllocatorOf(storage.device().index()));
  }
  return at::native::_lazy_clone(self);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { library.impl("_lazy_clone", &LazyClone); }

}  // namespace torch_mydev
