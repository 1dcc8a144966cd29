#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

enum class SegmentKind : int32_t { kSum, kMean, kProd, kMax, kMin };

struct SegmentParams {
  SegmentKind kind;
  bool has_initial;
  double initial;
  int64_t length;  // Of the data along the axis, and
  int64_t stride;  // its stride there.
};

}  // namespace mydev::device
