// Ops that make tensors, view them or change their memory. They are the same on every engine, and are registered at
// load, since a factory is what starts the engine.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "csrc/runtime/memory.h"
#include "torch_ext/aten/tensor_impls.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/device/allocator.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

c10::Device FactoryDevice(std::optional<at::Layout> layout, std::optional<at::Device> device,
                          std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned. Leave out pin_memory=True.");
  TORCH_CHECK(c10::layout_or_default(layout) == at::kStrided, "Expected the strided layout, but got ", *layout);
  EnsureStarted();
  return device.value_or(c10::kPrivateUse1);
}

bool FillsNewMemory() {
  return at::globalContext().deterministicAlgorithms() && at::globalContext().deterministicFillUninitializedMemory();
}

at::Tensor Fresh(at::Tensor tensor) {
  if (FillsNewMemory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

at::Tensor Empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                 std::optional<at::Device> device, std::optional<bool> pin_memory,
                 std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(FactoryDevice(layout, device, pin_memory));
  return Fresh(NewTensor(sizes, c10::dtype_or_default(type), format));
}

at::Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                        std::optional<at::Layout> layout, std::optional<at::Device> device,
                        std::optional<bool> pin_memory) {
  const c10::DeviceGuard guard(FactoryDevice(layout, device, pin_memory));
  return Fresh(NewTensor(sizes, strides, c10::dtype_or_default(type)));
}

at::Tensor ZeroTensor(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                      std::optional<at::Device> device, std::optional<bool> pin_memory) {
  at::native::ZeroTensorAllocator allocator(
      bridge::ToAtenDevice(*bridge::GetDevice(FactoryDevice(layout, device, pin_memory))));
  const c10::DispatchKeySet keys{c10::DispatchKey::PrivateUse1, c10::DispatchKey::ZeroTensor};
  at::Tensor zeros = at::detail::empty_generic(sizes, &allocator, keys, c10::dtype_or_default(type), std::nullopt);
  zeros.storage().unsafeGetStorageImpl()->set_allocator(DeviceAllocator());
  return zeros;
}

// Grows the storage before it changes the tensor, so that running out of memory leaves the tensor whole.
// Null strides mean contiguous ones.
void SetGeometry(const at::Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  const size_t bytes = strides.data() ? at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset)
                                      : at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), offset);
  if (c10::multiply_integers(sizes) > 0 && bytes > self.storage().nbytes()) {
    TORCH_CHECK(self.storage().resizable(), "Trying to resize storage that is not resizable");
    ResizeStorage(self.storage(), bytes);
  }
  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  if (strides.data()) {
    impl.set_sizes_and_strides(sizes, strides);
  } else if (self.sizes() != sizes) {
    impl.set_sizes_contiguous(sizes);
  }
  if (self.storage_offset() != offset) impl.set_storage_offset(offset);
}

const at::Tensor& Resize(const at::Tensor& self, at::IntArrayRef sizes, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  SetGeometry(self, sizes, {}, self.storage_offset());
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  if (FillsNewMemory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

at::Tensor& SetStorage(at::Tensor& self, at::Storage source, int64_t offset, at::IntArrayRef sizes,
                       at::IntArrayRef strides) {
  if (strides.empty()) strides = {};
  at::native::checkSetStorage(self, std::move(source), offset, sizes, strides);
  SetGeometry(self, sizes, strides, offset);
  return self;
}

at::Tensor& SetEmpty(at::Tensor& self) {
  const mydev::BufferPtr nothing = Check(mydev::AllocateBuffer(0, mydev::DefaultStream(self.device().index())));
  Check(bridge::ReplaceTensor(self, mydev::Tensor(nothing, DTypeOf(self.scalar_type()), {0}, {1})));
  return self;
}

void RecordStream(at::Tensor& self, at::Stream stream) {
  TORCH_CHECK(stream.device().is_privateuseone(), "record_stream(): expected a mydev stream, but got ", stream);
  mydev::RecordStream(*bridge::GetBuffer(self.storage()),
                      Check(mydev::StreamFromId(stream.device_index(), stream.id())));
}

// Without this, Module.to() would replace parameters instead of changing them, and so untie shared weights.
bool HasCompatibleShallowCopyType(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.key_set().has(c10::DispatchKey::Dense);
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", &Empty);
  library.impl("empty_strided", &EmptyStrided);
  library.impl("_efficientzerotensor", &ZeroTensor);
  library.impl("resize_", &Resize);
  library.impl("set_", &SetEmpty);
  library.impl("set_.source_Storage_storage_offset", &SetStorage);
  library.impl("set_.source_Storage", &at::native::set_);
  library.impl("set_.source_Tensor", &at::native::set_tensor_);
  library.impl("is_set_to", &at::native::is_set_to);
  library.impl("as_strided", &at::native::as_strided_tensorimpl);
  library.impl("view", &at::native::view);
  library.impl("_reshape_alias", &at::native::_reshape_alias);
  library.impl("unfold", &at::native::unfold);
  library.impl("view_as_real", &at::native::view_as_real);
  library.impl("view_as_complex", &at::native::view_as_complex);
  library.impl("record_stream", &RecordStream);
  library.impl("_has_compatible_shallow_copy_type", &HasCompatibleShallowCopyType);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", &HasCompatibleShallowCopyType);
}

}  // namespace torch_mydev
