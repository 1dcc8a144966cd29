// What the registrations of batch, group and layer norm share.
#pragma once

#include "csrc/cuda/norm/normalize.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/reduce/reduce.h"

namespace torch_mydev {

inline at::Tensor OrUndefined(OptionalTensor tensor) { return tensor.value_or(at::Tensor()); }

// The dtype of the saved statistics and of the parameters' gradients: the input's, or float beside float parameters.
template <class... Tensors>
at::ScalarType StatisticsType(const at::Tensor& input, const Tensors&... parameters) {
  RequireDType(input.scalar_type(), kFloats);
  const bool mixed = at::native::is_mixed_type(input, OrUndefined(parameters)...);
  if (mixed) at::native::check_mixed_data_type(input, OrUndefined(parameters)...);
  return at::native::param_scalar_type(input, mixed);
}

inline at::Tensor NewTensorIf(bool wanted, at::IntArrayRef sizes, at::ScalarType type,
                              std::optional<at::MemoryFormat> format = {}) {
  return wanted ? NewTensor(sizes, type, format) : at::Tensor();
}

// `tensor` viewed with `sizes`, once it is known to have as many elements. It has one dimension, or is contiguous.
inline std::optional<mydev::Tensor> Reshaped(OptionalTensor tensor, const char* name, mydev::DimSpan sizes) {
  if (!tensor || !tensor->defined()) return std::nullopt;
  TORCH_CHECK(tensor->numel() == mydev::Product(sizes), name, " should contain ", mydev::Product(sizes),
              " elements not ", tensor->numel());
  const mydev::Tensor source = In(tensor->dim() == 1 ? *tensor : tensor->contiguous(), kFloats);
  mydev::Dims strides = mydev::ContiguousStrides(sizes);
  for (int64_t& stride : strides) stride *= source.rank() == 1 ? source.stride(0) : 1;
  return source.AsStrided(sizes, strides);
}

// The same for one that must be there.
inline mydev::Tensor Required(OptionalTensor tensor, const char* name, mydev::DimSpan sizes) {
  TORCH_CHECK(IsPresent(tensor), mydev::CurrentOpName(), "(): '", name, "' must be given in this mode.");
  return *Reshaped(tensor, name, sizes);
}

inline void CheckGradient(const at::Tensor& grad, const at::Tensor& input) {
  TORCH_CHECK(grad.sizes() == input.sizes() && grad.scalar_type() == input.scalar_type(), mydev::CurrentOpName(),
              "(): 'grad_out' is ", grad.scalar_type(), " ", grad.sizes(), ", but must be like 'input', ",
              input.scalar_type(), " ", input.sizes(), ".");
}

}  // namespace torch_mydev
