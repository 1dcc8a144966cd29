#include "csrc/core/scalar.h"

#include <cstring>

namespace mydev {
namespace {

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <class To, class From>
To Convert(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return Convert<To>(value.real());
  } else if constexpr (kIsComplex<To> && !kIsComplex<From>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // Converting a double that is out of range is undefined.
    if (value >= 0x1p63 && value < 0x1p64) return static_cast<To>(static_cast<uint64_t>(value));
    return value >= -0x1p63 && value < 0x1p63 ? static_cast<To>(static_cast<int64_t>(value)) : To{};
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
ScalarBytes EncodeAs(const Scalar& value) {
  const T converted = std::visit([](auto number) { return Convert<T>(number); }, value);
  ScalarBytes result;
  std::memcpy(result.bytes.data(), &converted, sizeof converted);
  return result;
}

}  // namespace

ScalarBytes Encode(const Scalar& value, DType dtype) {
  switch (ComputeType(dtype)) {
    case DType::kBool:
      return EncodeAs<bool>(value);
    case DType::kFloat32:
      return EncodeAs<float>(value);
    case DType::kFloat64:
      return EncodeAs<double>(value);
    case DType::kComplex64:
      return EncodeAs<std::complex<float>>(value);
    case DType::kComplex128:
      return EncodeAs<std::complex<double>>(value);
    default:
      // Little-endian: a narrower integer is the first bytes of a wider one.
      return EncodeAs<int64_t>(value);
  }
}

}  // namespace mydev
