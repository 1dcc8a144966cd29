#include "torch_ext/dispatch/numbers.h"

#include <ATen/OpMathType.h>

#include "torch_ext/bridge/types.h"

namespace torch_mydev {

mydev::Scalar ElementOf(const at::Scalar& value, at::ScalarType type) {
  switch (type) {
#define MYDEV_CONVERT(Type, name) \
  case at::ScalarType::name:      \
    return bridge::GetScalar(value.to<Type>());
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(MYDEV_CONVERT)
#undef MYDEV_CONVERT
    default:
      return bridge::GetScalar(value);
  }
}

mydev::Scalar ComputeValueOf(const at::Scalar& value, at::ScalarType type) {
  return ElementOf(value, c10::isReducedFloatingType(type) || type == at::kComplexHalf ? at::toOpMathType(type) : type);
}

}  // namespace torch_mydev
