#pragma once

#include <cstdint>
#include <string_view>

namespace mydev {

// Enumerator, PyTorch's name, the type in kernels (types.cuh), bytes, the type that arithmetic is done in.
#define MYDEV_FOR_EACH_DTYPE(X)                                        \
  X(kBool, "bool", "bool", 1, kBool)                                   \
  X(kUInt8, "uint8", "uint8_t", 1, kUInt8)                             \
  X(kUInt16, "uint16", "uint16_t", 2, kUInt16)                         \
  X(kUInt32, "uint32", "uint32_t", 4, kUInt32)                         \
  X(kUInt64, "uint64", "uint64_t", 8, kUInt64)                         \
  X(kInt8, "int8", "int8_t", 1, kInt8)                                 \
  X(kInt16, "int16", "int16_t", 2, kInt16)                             \
  X(kInt32, "int32", "int32_t", 4, kInt32)                             \
  X(kInt64, "int64", "int64_t", 8, kInt64)                             \
  X(kFloat8E4M3, "float8_e4m3fn", "Float8E4M3", 1, kFloat32)           \
  X(kFloat8E5M2, "float8_e5m2", "Float8E5M2", 1, kFloat32)             \
  X(kFloat8E4M3Fnuz, "float8_e4m3fnuz", "Float8E4M3Fnuz", 1, kFloat32) \
  X(kFloat8E5M2Fnuz, "float8_e5m2fnuz", "Float8E5M2Fnuz", 1, kFloat32) \
  X(kFloat16, "float16", "Half", 2, kFloat32)                          \
  X(kBFloat16, "bfloat16", "BFloat16", 2, kFloat32)                    \
  X(kFloat32, "float32", "float", 4, kFloat32)                         \
  X(kFloat64, "float64", "double", 8, kFloat64)                        \
  X(kComplex32, "complex32", "Complex<Half>", 4, kComplex64)           \
  X(kComplex64, "complex64", "Complex<float>", 8, kComplex64)          \
  X(kComplex128, "complex128", "Complex<double>", 16, kComplex128)

enum class DType : uint8_t {
#define MYDEV_ENUMERATOR(enumerator, ...) enumerator,
  MYDEV_FOR_EACH_DTYPE(MYDEV_ENUMERATOR)
#undef MYDEV_ENUMERATOR
};

namespace internal {

struct DTypeFacts {
  std::string_view name;
  std::string_view kernel_type;
  int bytes;
  DType compute;
};

inline constexpr DTypeFacts kDTypeFacts[] = {
#define MYDEV_FACTS(enumerator, name, kernel_type, bytes, compute) {name, kernel_type, bytes, DType::compute},
    MYDEV_FOR_EACH_DTYPE(MYDEV_FACTS)
#undef MYDEV_FACTS
};

constexpr const DTypeFacts& Facts(DType dtype) { return kDTypeFacts[static_cast<int>(dtype)]; }

}  // namespace internal

constexpr std::string_view Name(DType dtype) { return internal::Facts(dtype).name; }
constexpr std::string_view KernelType(DType dtype) { return internal::Facts(dtype).kernel_type; }
constexpr int ElementSize(DType dtype) { return internal::Facts(dtype).bytes; }
constexpr DType ComputeType(DType dtype) { return internal::Facts(dtype).compute; }

constexpr bool IsInteger(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kInt64; }
constexpr bool IsFloating(DType dtype) { return dtype >= DType::kFloat8E4M3 && dtype <= DType::kFloat64; }
constexpr bool IsComplex(DType dtype) { return dtype >= DType::kComplex32; }

// The dtype that moves elements of this size unchanged, so that all dtypes of a size share one kernel.
constexpr DType BitsType(int element_size) {
  switch (element_size) {
    case 1:
      return DType::kUInt8;
    case 2:
      return DType::kUInt16;
    case 4:
      return DType::kUInt32;
    case 8:
      return DType::kUInt64;
    default:
      return DType::kComplex128;
  }
}

}  // namespace mydev
