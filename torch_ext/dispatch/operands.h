// What a registered kernel passes to a launcher. Each of these throws where the bridge returns an error.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <tuple>

#include "csrc/core/scalar.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/bridge/types.h"

namespace torch_mydev {

using OptionalTensor = const std::optional<at::Tensor>&;
using TensorPair = std::tuple<at::Tensor, at::Tensor>;
using TensorTriple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// The stream of the running op: the current one of the device that its OpScope made current.
mydev::Stream OpStream();

// A tensor to read. Lazy conjugation and negation are resolved; a tensor that is allowed on the CPU is uploaded.
mydev::Tensor In(const at::Tensor& tensor);
std::optional<mydev::Tensor> In(const std::optional<at::Tensor>& tensor);

// A tensor to write. It may have any strides: see mydev::cuda::WriteContiguous.
mydev::Tensor Out(const at::Tensor& tensor);

// Sizes an out= argument as ATen does, after checking its dtype. Returns whether that changed it.
bool PrepareOut(const at::Tensor& out, at::IntArrayRef sizes, at::ScalarType type);

inline mydev::DType DTypeOf(at::ScalarType type) { return Check(bridge::GetDType(type)); }

// A tensor on the current device, without a trip through the dispatcher.
at::Tensor NewTensor(at::IntArrayRef sizes, at::ScalarType type, std::optional<at::MemoryFormat> format = {});
at::Tensor NewTensor(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<at::ScalarType> types) {
    for (const at::ScalarType type : types) bits_ |= uint64_t{1} << static_cast<int>(type);
  }
  constexpr bool contains(at::ScalarType type) const { return (bits_ >> static_cast<int>(type) & 1) != 0; }
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  uint64_t bits_ = 0;
};

inline constexpr DTypeSet kBools{at::kBool};
inline constexpr DTypeSet kIntegers{at::kByte, at::kChar, at::kShort, at::kInt, at::kLong};
inline constexpr DTypeSet kWideUnsigned{at::kUInt16, at::kUInt32, at::kUInt64};
inline constexpr DTypeSet kFloats{at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};
inline constexpr DTypeSet kFloat8s{at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kFloat8_e4m3fnuz, at::kFloat8_e5m2fnuz};
inline constexpr DTypeSet kComplexes{at::kComplexHalf, at::kComplexFloat, at::kComplexDouble};
inline constexpr DTypeSet kInexact = kFloats | kComplexes;
inline constexpr DTypeSet kNonBoolReals = kIntegers | kFloats;
inline constexpr DTypeSet kReals = kBools | kIntegers | kFloats;
inline constexpr DTypeSet kOrdered = kReals | kWideUnsigned;
inline constexpr DTypeSet kNumbers = kReals | kComplexes;

// Throws Unsupported for other dtypes. The CPU then computes the op, or refuses it in PyTorch's own words.
void RequireDType(at::ScalarType type, DTypeSet supported);

}  // namespace torch_mydev
