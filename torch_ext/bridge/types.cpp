#include "torch_ext/bridge/types.h"

#include <array>

namespace torch_mydev::bridge {
namespace {

// In the order of mydev::DType.
constexpr std::array kScalarTypes = {at::kBool,
                                     at::kByte,
                                     at::kUInt16,
                                     at::kUInt32,
                                     at::kUInt64,
                                     at::kChar,
                                     at::kShort,
                                     at::kInt,
                                     at::kLong,
                                     at::kFloat8_e4m3fn,
                                     at::kFloat8_e5m2,
                                     at::kFloat8_e4m3fnuz,
                                     at::kFloat8_e5m2fnuz,
                                     at::kHalf,
                                     at::kBFloat16,
                                     at::kFloat,
                                     at::kDouble,
                                     at::kComplexHalf,
                                     at::kComplexFloat,
                                     at::kComplexDouble};
static_assert(kScalarTypes.size() == std::size(mydev::internal::kDTypeFacts));

constexpr auto kDTypes = [] {
  std::array<std::optional<mydev::DType>, c10::NumScalarTypes> dtypes{};
  for (size_t i = 0; i < kScalarTypes.size(); ++i) {
    dtypes[static_cast<size_t>(kScalarTypes[i])] = std::optional(static_cast<mydev::DType>(i));
  }
  return dtypes;
}();

template <class Narrow>
mydev::Scalar Round(const mydev::Scalar& value) {
  return std::visit(
      []<class T>(T number) -> mydev::Scalar {
        if constexpr (std::is_arithmetic_v<T>) {
          return static_cast<double>(Narrow(static_cast<float>(number)));
        } else {
          return number;
        }
      },
      value);
}

}  // namespace

absl::StatusOr<mydev::DType> GetDType(at::ScalarType type) {
  const std::optional<mydev::DType> dtype = kDTypes[static_cast<size_t>(type)];
  MYDEV_REQUIRE(dtype, kUnimplemented, "there are no kernels for dtype ", c10::toString(type));
  return *dtype;
}

at::ScalarType ToScalarType(mydev::DType dtype) { return kScalarTypes[static_cast<size_t>(dtype)]; }

mydev::Scalar GetScalar(const at::Scalar& value) {
  if (value.isBoolean()) return value.toBool();
  if (value.isFloatingPoint()) return value.toDouble();
  if (value.isComplex()) return std::complex<double>(value.toComplexDouble());
  return value.type() == at::kUInt64 ? static_cast<int64_t>(value.toUInt64()) : value.toLong();
}

std::optional<mydev::Scalar> TryGetScalar(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cpu() || tensor.dim() != 0) return std::nullopt;
  // Python's numbers are most of the calls, and reading them needs no dispatch.
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    if (tensor.scalar_type() == at::kDouble) return *tensor.const_data_ptr<double>();
    if (tensor.scalar_type() == at::kLong) return *tensor.const_data_ptr<int64_t>();
  }
  return GetScalar(tensor.item());
}

mydev::Scalar RoundTo(const mydev::Scalar& value, at::ScalarType type) {
  switch (type) {
    case at::kHalf:
      return Round<at::Half>(value);
    case at::kBFloat16:
      return Round<at::BFloat16>(value);
    case at::kFloat8_e4m3fn:
      return Round<at::Float8_e4m3fn>(value);
    case at::kFloat8_e5m2:
      return Round<at::Float8_e5m2>(value);
    default:
      return value;
  }
}

}  // namespace torch_mydev::bridge
