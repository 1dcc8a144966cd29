#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

constexpr int kMaxRowThreads = 1024;
constexpr int kMaxSummedRows = 12;  // In a block at once, if it also sums down its columns.

struct RowPlan {
  int64_t rows;
  int64_t columns;
  int32_t lanes;         // Threads for each row: a power of two.
  int32_t staged_steps;  // How many vectors of each operand a thread can keep in shared memory.
  // Where in shared memory the block keeps its vectors with a value for each column, and how far apart. Zero: nowhere.
  int32_t vectors_offset;
  int32_t vector_bytes;
};

}  // namespace mydev::device
