#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

enum class SoftmaxKind : int32_t {
  kPlain,
  kLog,
  kSafe,  // A row of nothing but -inf gives zeros.
};

}  // namespace mydev::device
