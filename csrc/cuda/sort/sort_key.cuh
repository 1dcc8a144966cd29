#pragma once

#include "csrc/cuda/kernels/types.cuh"
#include "csrc/cuda/sort/sort_params.h"

namespace mydev::device {

template <class Bits>
using SortKey = Conditional<sizeof(Bits) == 8, uint64_t, uint32_t>;

// Keys compare as unsigned numbers. The zeros are equal, and so are all NaNs, which are the largest.
template <class Key>
MYDEV_INLINE Key sort_key(const KeyOrder& order, Key bits) {
  const Key sign = order.sign_bit, magnitude = bits & ~sign;
  Key key = bits ^ sign;
  if (order.infinity_bits != 0) {
    key = magnitude > order.infinity_bits ? ~Key{0} : bits & sign ? sign - magnitude : sign + magnitude;
  }
  return order.descending ? ~key : key;
}

}  // namespace mydev::device
