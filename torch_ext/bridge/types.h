// ATen's dtypes and numbers in the backend's terms, and back.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "csrc/core/dtype.h"
#include "csrc/core/scalar.h"
#include "csrc/core/status.h"

namespace torch_mydev::bridge {

// The backend's dtype, or kUnimplemented for one that it lacks, such as the quantized ones.
absl::StatusOr<mydev::DType> GetDType(at::ScalarType type);
// ATen's dtype. Every dtype of the backend has one.
at::ScalarType ToScalarType(mydev::DType dtype);

// The number as a bool, an int64_t, a double or a complex double. A uint64_t keeps its bits.
mydev::Scalar GetScalar(const at::Scalar& value);

// The value of a wrapped Python number or of a 0-dim CPU tensor, which ops take beside tensors of any device.
// Nothing for any other tensor.
std::optional<mydev::Scalar> TryGetScalar(const at::Tensor& tensor);

// A real `value` rounded to half, bfloat16, float8_e4m3fn or float8_e5m2; unchanged for other types.
mydev::Scalar RoundTo(const mydev::Scalar& value, at::ScalarType type);

}  // namespace torch_mydev::bridge
