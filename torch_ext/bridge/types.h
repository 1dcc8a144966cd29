// ATen's dtypes and numbers in the backend's terms, and back.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "csrc/core/dtype.h"
#include "csrc/core/scalar.h"
#include "csrc/core/status.h"

namespace torch_mydev::bridge {

// kUnimplemented for dtypes that the backend lacks, such as the quantized ones.
absl::StatusOr<mydev::DType> GetDType(at::ScalarType type);
at::ScalarType ToScalarType(mydev::DType dtype);

mydev::Scalar GetScalar(const at::Scalar& value);

// The value of a wrapped Python number or of a 0-dim CPU tensor, which ops take beside tensors of any device.
std::optional<mydev::Scalar> TryGetScalar(const at::Tensor& tensor);

// `value` with the precision of a floating type narrower than float; unchanged for other types.
mydev::Scalar RoundTo(const mydev::Scalar& value, at::ScalarType type);

}  // namespace torch_mydev::bridge
