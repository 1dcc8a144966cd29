#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

// The lists of a step start with the parameters and their gradients. Pointers may be null.
struct StepOptions {
  double learning_rate;
  const float* learning_rate_on_device;  // Replaces the number above.
  const float* grad_scale;               // Gradients are divided by it, and stay so.
  const float* found_inf;                // Unless it is 0, the step is skipped.
  double weight_decay;
  bool maximize;
};

// Further lists: the two moments, with AMSGrad the largest second moment, and the step counts.
struct AdamOptions {
  StepOptions step;
  // As 1 - beta and log(beta), which keep their precision in float.
  double first_rate;
  double second_rate;
  double first_log_beta;
  double second_log_beta;
  double epsilon;
  bool decoupled_decay;
};

// A further list, unless `momentum` is 0: the velocities.
struct SgdOptions {
  StepOptions step;
  double momentum;
  double dampening;
  bool nesterov;
  bool first_step;
};

// Further lists: the sums of squares and the step counts.
struct AdagradOptions {
  StepOptions step;
  double rate_decay;
  double epsilon;
};

}  // namespace mydev::device
