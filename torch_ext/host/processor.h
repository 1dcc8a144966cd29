// What the host engine's own kernels need from PyTorch: its threads, its choice of instructions, and plain tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "csrc/host/processor.h"
#include "torch_ext/bridge/tensors.h"

namespace torch_mydev::host {

// Whether we have kernels for the instruction set that ATen chose, which ATEN_CPU_CAPABILITY can lower.
bool HasOwnKernels();

// Needs HasOwnKernels(). Runs on PyTorch's intra-op threads. Counts as a call of one of our kernels.
mydev::host::Processor GetProcessor();

// A tensor on mydev whose elements can be read where they lie, and which has some.
inline bool IsAddressable(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kLazy({c10::DispatchKey::Negative, c10::DispatchKey::Conjugate,
                                       c10::DispatchKey::ZeroTensor, c10::DispatchKey::Python});
  return tensor.defined() && tensor.is_privateuseone() && !tensor.key_set().has_any(kLazy) && tensor.has_storage() &&
         tensor.numel() > 0 && tensor.storage().nbytes() > 0;
}

inline bool IsAddressableFloat(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && IsAddressable(tensor);
}
inline bool IsContiguousFloat(const at::Tensor& tensor) { return IsAddressableFloat(tensor) && tensor.is_contiguous(); }

inline bool IsHalf(at::ScalarType type) { return type == at::kBFloat16 || type == at::kHalf; }
// Of an element type that the loops are compiled for.
inline bool IsAddressableReal(const at::Tensor& tensor) {
  return (tensor.scalar_type() == at::kFloat || IsHalf(tensor.scalar_type())) && IsAddressable(tensor);
}

// For weights and biases.
inline bool IsAbsentOrContiguousFloat(const std::optional<at::Tensor>& tensor, at::IntArrayRef sizes) {
  return !IsPresent(tensor) || (IsContiguousFloat(*tensor) && tensor->sizes() == sizes);
}

inline const float* Floats(const at::Tensor& tensor) { return static_cast<const float*>(tensor.const_data_ptr()); }
inline const float* Floats(const std::optional<at::Tensor>& tensor) {
  return IsPresent(tensor) ? Floats(*tensor) : nullptr;
}
inline float* MutableFloats(const at::Tensor& tensor) { return static_cast<float*>(tensor.mutable_data_ptr()); }

// These need one of the loops' element types.
inline mydev::DType ElementType(at::ScalarType type) {
  return type == at::kFloat  ? mydev::DType::kFloat32
         : type == at::kHalf ? mydev::DType::kFloat16
                             : mydev::DType::kBFloat16;
}
inline mydev::host::TypedPointer Elements(const at::Tensor& tensor) {
  return {tensor.const_data_ptr(), ElementType(tensor.scalar_type())};
}
inline mydev::host::MutablePointer MutableElements(const at::Tensor& tensor) {
  return {tensor.mutable_data_ptr(), ElementType(tensor.scalar_type())};
}

// As tensor.to(type), between float32 and one of the loops' element types. A dense tensor skips the dispatcher.
at::Tensor Converted(const at::Tensor& tensor, at::ScalarType type);

// Whether ATen's kernels multiply this type without widening it, with AMX or AVX-512 BF16. Ours always widen.
bool HasNativeProducts(at::ScalarType type);
// Up to this many rows, a product's time is that of reading its other operand, and such instructions gain nothing.
inline constexpr int64_t kMaxMemoryBoundRows = 8;

}  // namespace torch_mydev::host
