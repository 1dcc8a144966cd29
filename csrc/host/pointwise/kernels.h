#pragma once

#include <cstdint>

namespace mydev::host {

enum class Arithmetic : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kAtLeast,  // a, but no less than b.
  kGate,     // a, but zero where b is not above zero. A NaN passes both.
};

struct PointwiseKernels {
  // With a `b_step` of 1, `b` is a row like `a`; with 0, it is one float32. `out` may be either operand.
  void (*arithmetic)(Arithmetic op, const void* a, const void* b, int64_t b_step, void* out, int64_t size);
  void (*silu)(const void* row, void* out, int64_t size);
  bool (*all_finite)(const void* row, int64_t size);
  void (*widen)(const void* row, float* out, int64_t size);
  void (*narrow)(const float* row, void* out, int64_t size);
};

}  // namespace mydev::host
