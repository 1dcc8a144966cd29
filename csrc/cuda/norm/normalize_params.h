#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

struct MomentsParams {
  double count;
  double momentum;
  double eps;
  bool gives_variance;  // Instead of 1 / sqrt(variance + eps).
};

}  // namespace mydev::device
