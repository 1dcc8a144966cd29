#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

struct NllParams {
  int64_t classes;
  int64_t class_stride;  // Of the scores, or of their gradient.
  int64_t ignored;
  const void* weights;  // May be null.
  int64_t weight_stride;
  ErrorSink bad_target;
};

struct NllTotalParams {
  bool take_mean;
};

}  // namespace mydev::device
