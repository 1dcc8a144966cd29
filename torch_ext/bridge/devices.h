// ATen's devices as the backend's ordinals, and back.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

#include <optional>

namespace torch_mydev::bridge {

// Each gives the ordinal, or nothing if its argument is absent, undefined or not on mydev. "mydev" without an index is
// the current device. For a list, it is the device of the first mydev tensor.
std::optional<int> GetDevice(c10::Device device);
std::optional<int> GetDevice(const std::optional<c10::Device>& device);
std::optional<int> GetDevice(const at::Tensor& tensor);
std::optional<int> GetDevice(const std::optional<at::Tensor>& tensor);
std::optional<int> GetDevice(const at::ITensorListRef& tensors);
std::optional<int> GetDevice(const at::TensorOptions& options);

// "mydev:<ordinal>", whether or not that device exists.
inline c10::Device ToAtenDevice(int ordinal) { return {c10::kPrivateUse1, static_cast<c10::DeviceIndex>(ordinal)}; }

}  // namespace torch_mydev::bridge
