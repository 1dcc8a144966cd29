#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

// This many elements of a state share a scale, and a byte chooses among this many values.
constexpr int kStateBlock = 256;
constexpr int kStateCodes = 256;
constexpr int kMaxStates = 3;

enum class UpdateRule : uint8_t { kAdam, kAdemamix, kMomentum, kLion, kRmsprop, kAdagrad };

// Element i is codebook[codes[i]] * scales[i / kStateBlock]. The codebook rises, within -1 and 1.
struct QuantizedState {
  uint8_t* codes;
  float* scales;
  const float* codebook;
};

// An average keeps `beta` of itself and takes `rest`, which is 1 - beta rounded once.
struct Decay {
  float beta;
  float rest;
};

struct UpdateOptions {
  UpdateRule rule;
  bool first_step;
  Decay decays[3];
  float correction1;  // 1 - beta1^step
  float correction2;  // sqrt(1 - beta2^step)
  float alpha;
  float epsilon;
  float learning_rate;
  float weight_decay;
  float gradient_scale;
};

struct Step8BitParams {
  UpdateOptions options;
  QuantizedState states[kMaxStates];
  int32_t state_count;
  int64_t elements;
};

}  // namespace mydev::device
