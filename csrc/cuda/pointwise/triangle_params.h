#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

// The part of a matrix on and above, or on and below, a diagonal.
struct Triangle {
  int64_t rows;
  int64_t columns;
  int64_t diagonal;
  bool upper;

  // How many of its elements lie in the rows before `row`.
  MYDEV_INLINE int64_t elements_above(int64_t row) const {
    const int64_t last_below = upper ? diagonal - 1 : diagonal;
    const int64_t below = staircase(row + last_below) - staircase(last_below);
    return upper ? row * columns - below : below;
  }

  // 1 + 2 + ... + steps, with no term above `columns`.
  MYDEV_INLINE int64_t staircase(int64_t steps) const {
    if (steps <= 0) return 0;
    const int64_t rising = steps < columns ? steps : columns;
    return rising * (rising + 1) / 2 + (steps - rising) * columns;
  }
};

}  // namespace mydev::device
