// Applies a device function to each element. Layout, broadcasting, conversion, vector width and index width are
// handled here, once. With addresses and offsets as operands this also covers gathers, scatters and generators.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct DeviceFunction {
  std::string_view file;  // The name of a device file.
  std::string_view name;  // In mydev::device; may have template arguments.
  bool vectorize = true;  // False for long functions: they gain nothing from it, and compile five times faster.
};

// One argument of the device function. Tensors are broadcast to the sizes of the loop.
class Operand {
 public:
  enum class Kind : uint8_t { kRead, kWrite, kAddress, kOffset, kScalar, kStruct };

  // An element or a number, converted to the loop's dtype and passed as its compute type.
  Operand(Tensor tensor);
  Operand(Scalar value);
  Operand(double value) : Operand(Scalar(value)) {}
  Operand(int64_t value) : Operand(Scalar(value)) {}

  // The same, but in a dtype of its own: a mask, an index, a count.
  static Operand Exact(Tensor tensor);
  static Operand Exact(Scalar value, DType dtype);
  // A further result: a reference to the compute type of the tensor's dtype, which the function must assign.
  static Operand Result(Tensor tensor);
  // A pointer to the element.
  static Operand Address(Tensor tensor);
  // The int64_t sum of coordinate times stride, with one stride for each of the loop's dimensions.
  static Operand Offset(DimSpan strides);

  // A struct of a *_params.h header, passed by const reference. The function's file must include that header.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  static Operand Struct(std::string_view type_name, const T& value) {
    Operand operand(Kind::kStruct);
    operand.type_name = type_name;
    operand.bytes.assign(reinterpret_cast<const char*>(&value), sizeof value);
    return operand;
  }

  Kind kind;
  std::optional<DType> dtype;  // Absent: the loop's.
  std::optional<Tensor> tensor;
  Dims strides;
  Scalar value;
  std::string type_name;
  std::string bytes;

 private:
  explicit Operand(Kind kind) : kind(kind) {}
};

// out = function(operands...), converted to out's dtype. `dtype` is the loop's dtype: the one operands are promoted to.
absl::Status Map(const DeviceFunction& function, DType dtype, const Tensor& out, absl::Span<const Operand> operands,
                 Stream stream);

// Calls function(operands...) at each position of `sizes`, for its effects.
absl::Status ForEach(const DeviceFunction& function, DType dtype, DimSpan sizes, absl::Span<const Operand> operands,
                     Stream stream);

}  // namespace mydev::cuda
