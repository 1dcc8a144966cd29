#pragma once

#include <cstdint>

namespace mydev::host {

// An online softmax, which sees its row a piece at a time: the largest score so far, and the sum of exp(score - max).
struct RunningSoftmax {
  float max;
  float sum;
};

struct AttentionKernels {
  // Replaces each score by exp(score * scale + mask - max), and returns the factor that brings earlier pieces to the
  // new maximum. `mask` may be null.
  float (*exponentiate)(float* scores, int64_t size, float scale, const void* mask, RunningSoftmax& softmax);
  // total = total * factor + addend.
  void (*blend)(float* total, float factor, const float* addend, int64_t size);
  // gradient = weights * (gradient - mean) * scale, where `mean` is the gradient's under the softmax's whole row.
  void (*softmax_gradient)(const float* weights, float mean, float scale, float* gradient, int64_t size);
};

}  // namespace mydev::host
