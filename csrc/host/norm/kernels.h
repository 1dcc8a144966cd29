#pragma once

#include <cstdint>

namespace mydev::host {

struct Moments {
  float mean;
  float variance;
};

// (x - mean) * scale * weights[i] + biases[i]. Without weights they are one, and without biases they are all `bias`.
struct Normalization {
  float mean;
  float scale;
  float bias = 0;
  const void* weights = nullptr;
  const void* biases = nullptr;
};

struct NormKernels {
  Moments (*moments)(const void* row, int64_t size);
  void (*normalize)(const void* row, int64_t size, const Normalization& by, void* out);
};

}  // namespace mydev::host
