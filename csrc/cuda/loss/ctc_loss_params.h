#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

constexpr int kCtcThreads = 256;

struct CtcSample {
  int64_t frames;
  int64_t labels;
  int64_t first_label;  // In `targets`.
};

// All contiguous. A path is in one of 2 * labels + 1 states: the labels, with a blank before, between and after.
struct CtcParams {
  const void* log_probs;  // [frames, batch, classes]
  const int64_t* targets;
  const CtcSample* samples;
  int64_t frames;
  int64_t batch;
  int64_t classes;
  int64_t states;
  int64_t blank;
  bool zero_infinity;
  ErrorSink bad_label;
};

}  // namespace mydev::device
