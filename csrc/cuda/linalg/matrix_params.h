#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

// The most columns that one kernel factors or solves. Wider matrices are split, and joined by GEMMs.
constexpr int kPanelWidth = 32;
constexpr int kMaxPanelThreads = 512;

// A batch of strided matrices. A vector has one column, and a number one row too.
struct Matrices {
  void* data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;
  int32_t rows;
  int32_t columns;
};

}  // namespace mydev::device
