// Moves whose width is known only at run time, so that one kernel serves all dtypes and alignments.
#pragma once

#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// Calls visit(T{}) with a type of 1, 2, 4, 8 or 16 bytes.
template <class Visit>
MYDEV_INLINE void with_unit(int bytes, Visit visit) {
  if (bytes == 16) {
    visit(Vector<uint32_t, 4>{});
  } else if (bytes == 8) {
    visit(uint64_t{});
  } else if (bytes == 4) {
    visit(uint32_t{});
  } else if (bytes == 2) {
    visit(uint16_t{});
  } else {
    visit(uint8_t{});
  }
}

MYDEV_INLINE void move_unit(void* to, const void* from, int bytes) {
  with_unit(bytes, [&]<class T>(T) { *static_cast<T*>(to) = *static_cast<const T*>(from); });
}

MYDEV_INLINE void clear_unit(void* to, int bytes) {
  with_unit(bytes, [&]<class T>(T zero) { *static_cast<T*>(to) = zero; });
}

}  // namespace mydev::device
