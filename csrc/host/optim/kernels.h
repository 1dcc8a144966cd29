// Optimizers' steps, in float32, by the formulas of torch.optim.
#pragma once

#include <cstdint>

namespace mydev::host {

struct SgdStep {
  float learning_rate;
  float weight_decay;
  float momentum;
  float gradient_share;  // 1 - dampening.
  bool nesterov;
  bool is_first;
};

struct AdamStep {
  float step_size;  // The learning rate over the first moment's bias correction.
  float weight_decay;
  float decay_factor;  // AdamW's, by which the parameter is multiplied.
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float root_of_correction;  // The second moment's.
  float epsilon;
};

struct OptimKernels {
  // Without momentum, `velocity` is null.
  void (*sgd)(SgdStep step, float* parameter, const float* gradient, float* velocity, int64_t size);
  void (*adam)(AdamStep step, float* parameter, const float* gradient, float* mean, float* mean_square, int64_t size);
};

}  // namespace mydev::host
