#include "torch_ext/dispatch/operands.h"

#include <ATen/EmptyTensor.h>

#include "torch_ext/aten/tensor_impls.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/device/allocator.h"
#include "torch_ext/dispatch/op_scope.h"

namespace torch_mydev {
namespace {

constexpr c10::DispatchKeySet kDenseKeys(c10::DispatchKey::PrivateUse1);

int OpDevice() { return *bridge::GetDevice(c10::Device(c10::kPrivateUse1)); }

}  // namespace

mydev::Stream OpStream() { return mydev::CurrentStream(OpDevice()); }

mydev::Tensor In(const at::Tensor& tensor) { return Check(bridge::GetOrCreateTensor(tensor, OpDevice())); }

std::optional<mydev::Tensor> In(const std::optional<at::Tensor>& tensor) {
  return Check(bridge::GetOrCreateTensor(tensor, OpDevice()));
}

mydev::Tensor Out(const at::Tensor& tensor) {
  mydev::Tensor out = Check(bridge::GetTensor(tensor));
  OpScope::NoteOutput(tensor);
  return out;
}

bool PrepareOut(const at::Tensor& out, at::IntArrayRef sizes, at::ScalarType type) {
  TORCH_CHECK(out.scalar_type() == type, "Expected out tensor to have dtype ", c10::scalarTypeToTypeMeta(type),
              ", but got ", out.dtype(), " instead");
  return at::native::resize_output(out, sizes);
}

at::Tensor NewTensor(at::IntArrayRef sizes, at::ScalarType type, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, DeviceAllocator(), kDenseKeys, type, format);
}

at::Tensor NewTensor(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) {
  return at::detail::empty_strided_generic(sizes, strides, DeviceAllocator(), kDenseKeys, type);
}

void RequireDType(at::ScalarType type, DTypeSet supported) {
  if (!supported.contains(type)) Throw(MYDEV_ERROR(kUnimplemented, "not implemented for '", c10::toString(type), "'"));
}

}  // namespace torch_mydev
