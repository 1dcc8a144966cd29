#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "csrc/core/dtype.h"

namespace mydev {

// A number on the host. Integers stay integers: they never pass through a float.
using Scalar = std::variant<bool, int64_t, double, std::complex<double>>;

struct alignas(16) ScalarBytes {
  std::array<std::byte, 16> bytes{};
};

// `value` as one element of ComputeType(dtype).
ScalarBytes Encode(const Scalar& value, DType dtype);

}  // namespace mydev
