#pragma once

#include "csrc/cuda/kernels/portable.h"

namespace mydev::device {

constexpr int kMaxRowThreads = 1024;

struct RowPlan {
  int64_t rows;
  int64_t columns;
  int32_t lanes;         // Threads for each row: a power of two.
  int32_t staged_steps;  // How many vectors of each operand a thread can keep in shared memory.
};

}  // namespace mydev::device
