#include "torch_ext/dispatch/operands.h"

#include <ATen/EmptyTensor.h>

#include "torch_ext/bridge/devices.h"
#include "torch_ext/device/storage.h"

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

mydev::Tensor Out(const at::Tensor& tensor) { return Check(bridge::GetTensor(tensor)); }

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
