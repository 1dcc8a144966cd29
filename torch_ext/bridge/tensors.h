// ATen tensors as backend tensors, and back. Both sides share the memory, and either keeps it alive.
// A functionalization wrapper is synced and stands for the tensor inside it.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <vector>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"

namespace torch_mydev {

// Whether an optional argument was given: it is neither absent nor undefined.
inline bool IsPresent(const std::optional<at::Tensor>& tensor) { return tensor && tensor->defined(); }

}  // namespace torch_mydev

namespace torch_mydev::bridge {

// False for an undefined tensor.
bool IsMydevTensor(const at::Tensor& tensor);

// A strided mydev tensor as a backend tensor, with no copy. Fails for any other, and for a dtype that the backend
// lacks. The backend knows nothing of lazy conjugation and negation, so such tensors are refused: resolve them first.
absl::StatusOr<mydev::Tensor> GetTensor(const at::Tensor& tensor);
// Nothing where GetTensor() would fail.
std::optional<mydev::Tensor> TryGetTensor(const at::Tensor& tensor);
// GetTensor() of each. The error names the index.
absl::StatusOr<std::vector<mydev::Tensor>> GetTensors(const at::ITensorListRef& tensors);
// GetTensor() of an op's argument. The error names the parameter.
absl::StatusOr<mydev::Tensor> GetInputTensor(const at::Tensor& tensor, std::string_view parameter);

// Fails if the storage has shrunk under the tensor: a kernel that ran past its end would end the process.
absl::Status CheckWithinStorage(const at::Tensor& tensor);

// The tensor itself if it is on that device, else a copy there. A lazy conjugation or negation is resolved in a copy.
absl::StatusOr<mydev::Tensor> GetOrCreateTensor(const at::Tensor& tensor, int device);
// The same, but an absent or undefined tensor gives nothing.
absl::StatusOr<std::optional<mydev::Tensor>> GetOrCreateTensor(const std::optional<at::Tensor>& tensor, int device);
// The same for each. The error names the index.
absl::StatusOr<std::vector<mydev::Tensor>> GetOrCreateTensors(const at::ITensorListRef& tensors, int device);

// A new ATen tensor on the same memory. Its storage is new too, so PyTorch does not know it for an alias.
at::Tensor ToAten(const mydev::Tensor& tensor);

// Makes `target` view the memory of `contents`, with its sizes and strides. Their dtypes and devices must agree.
absl::Status ReplaceTensor(const at::Tensor& target, const mydev::Tensor& contents);
// ReplaceTensor() for each pair. Changes nothing unless every pair agrees.
absl::Status ReplaceTensors(at::TensorList targets, absl::Span<const mydev::Tensor> contents);

// The tensor that a chain of views starts from, or the tensor itself.
at::Tensor GetRootBase(const at::Tensor& tensor);

// The buffer of a mydev storage. Memory that is not ours (from_blob, DLPack) is wrapped.
mydev::BufferPtr GetBuffer(const c10::Storage& storage);

// Sizes or strides as the other side's type. The result points into `dims`.
inline mydev::DimSpan ToDimSpan(at::IntArrayRef dims) { return {dims.data(), dims.size()}; }
inline at::IntArrayRef ToIntArrayRef(mydev::DimSpan dims) { return {dims.data(), dims.size()}; }

}  // namespace torch_mydev::bridge
