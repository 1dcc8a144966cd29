// What is done to the sums of a convolution or a linear layer as they are written.
#pragma once

#include <cstdint>

namespace mydev::host {

struct Activation {
  enum Kind : int32_t { kNone, kClamp, kSilu, kHardswish, kGelu, kTanhGelu };

  Kind kind = kNone;
  float low = 0;  // Of a clamp, which keeps NaNs.
  float high = 0;
};

// activation((sum + bias - mean) / sqrt(variance + epsilon) * gain + offset + residual). Any pointer may be null. The
// residual is laid out like the result; the others have a number for each channel.
struct Epilogue {
  const float* bias = nullptr;
  const float* mean = nullptr;
  const float* variance = nullptr;
  const float* gain = nullptr;
  const float* offset = nullptr;
  const float* residual = nullptr;
  float epsilon = 0;
  Activation activation;

  bool Scales() const { return variance != nullptr || gain != nullptr; }
  bool Shifts() const { return bias != nullptr || mean != nullptr || offset != nullptr; }
};

// An epilogue for some rows and columns of the result: activation(sum * scale + shift + residual).
struct Finish {
  const float* scale = nullptr;
  const float* shift = nullptr;
  const float* residual = nullptr;
  Activation activation;
};

}  // namespace mydev::host
