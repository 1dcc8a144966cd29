// Strided layouts as kernels see them: merged dimensions, the innermost first. csrc/cuda/pointwise/layout.h makes them.
// `Index` is int32_t, or int64_t when a position or an offset needs it.
#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

constexpr int kMaxRank = 16;

// Divides numbers that are not negative. In 32 bits that is a multiplication and a shift.
template <class Index>
struct Divider {
  Index divisor;
  uint32_t multiplier;
  uint32_t shift;

  MYDEV_INLINE Index divide(Index value) const {
    if constexpr (sizeof(Index) == 8) {
      return value / divisor;
    } else {
      const auto number = static_cast<uint32_t>(value);
      return static_cast<Index>((static_cast<uint32_t>((uint64_t{number} * multiplier) >> 32) + number) >> shift);
    }
  }

  // Returns the remainder and leaves the quotient in `value`.
  MYDEV_INLINE Index split(Index& value) const {
    const Index quotient = divide(value);
    const Index remainder = value - quotient * divisor;
    value = quotient;
    return remainder;
  }
};

template <class Index>
struct Shape {
  Index numel;
  int32_t rank;  // At least 1.
  Divider<Index> sizes[kMaxRank];

  // Calls visit(dim, coordinate) for each dimension of the element at `position`.
  template <class Visit>
  MYDEV_INLINE void for_each_coordinate(Index position, Visit visit) const {
    int dim = 0;
#ifdef __CUDACC__
#pragma unroll 1
#endif
    for (; dim < rank - 1; ++dim) visit(dim, sizes[dim].split(position));
    visit(dim, position);
  }
};

template <class Index>
struct Strided {
  void* data;
  Index strides[kMaxRank];  // In elements.
};

template <class Index>
MYDEV_INLINE Index offset_of(const Shape<Index>& shape, const Strided<Index>& operand, Index position) {
  Index offset = 0;
  shape.for_each_coordinate(position, [&](int dim, Index coordinate) { offset += coordinate * operand.strides[dim]; });
  return offset;
}

}  // namespace mydev::device
