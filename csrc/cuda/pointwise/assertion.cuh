#pragma once

#include "csrc/cuda/kernels/errors.cuh"

namespace mydev::device {

MYDEV_INLINE void assert_true(bool condition, const ErrorSink& sink) {
  if (!condition) report_error(sink);
}

}  // namespace mydev::device
