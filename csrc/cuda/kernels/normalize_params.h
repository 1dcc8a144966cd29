#pragma once

#include "csrc/cuda/kernels/portable.h"

namespace mydev::device {

struct MomentsParams {
  double count;
  double momentum;
  double eps;
  bool gives_variance;  // Instead of 1 / sqrt(variance + eps).
};

}  // namespace mydev::device
