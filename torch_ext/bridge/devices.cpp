#include "torch_ext/bridge/devices.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace torch_mydev::bridge {

std::optional<int> GetDevice(c10::Device device) {
  if (!device.is_privateuseone()) return std::nullopt;
  return device.has_index() ? device.index() : c10::impl::getDeviceGuardImpl(c10::kPrivateUse1)->getDevice().index();
}

std::optional<int> GetDevice(const std::optional<c10::Device>& device) {
  return device ? GetDevice(*device) : std::nullopt;
}

std::optional<int> GetDevice(const at::Tensor& tensor) {
  return tensor.defined() ? GetDevice(tensor.device()) : std::nullopt;
}

std::optional<int> GetDevice(const std::optional<at::Tensor>& tensor) {
  return tensor ? GetDevice(*tensor) : std::nullopt;
}

std::optional<int> GetDevice(const at::ITensorListRef& tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (const std::optional<int> device = GetDevice(tensor)) return device;
  }
  return std::nullopt;
}

std::optional<int> GetDevice(const at::TensorOptions& options) { return GetDevice(options.device_opt()); }

}  // namespace torch_mydev::bridge
