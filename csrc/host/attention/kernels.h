#pragma once

#include <cstdint>

namespace mydev::host {

// An online softmax, which sees its row a piece at a time: the largest score so far, and the sum of exp(score - max).
struct RunningSoftmax {
  float max;
  float sum;
};

inline constexpr int kMaxScoreRows = 6;

struct Scores {
  float* data;
  int64_t stride;
  int rows;
  int64_t keys;
  int64_t visible;  // How many keys the first row sees. Each further row sees one more, up to `keys`.
  float scale = 1;
  const void* mask = nullptr;
  int64_t mask_stride = 0;
};

struct AttentionKernels {
  // Replaces each score by exp(score * scale + mask - max), or by zero if it is not visible. A row's correction is the
  // factor that brings its earlier pieces to the new maximum.
  void (*exponentiate)(const Scores& scores, RunningSoftmax* softmaxes, float* corrections);
  // total = total * factor + addend.
  void (*blend)(float* total, float factor, const float* addend, int64_t size);
  // gradient = weights * (gradient - mean) * scale, where `mean` is the gradient's under the softmax's whole row.
  void (*softmax_gradient)(const float* weights, float mean, float scale, float* gradient, int64_t size);
};

}  // namespace mydev::host
