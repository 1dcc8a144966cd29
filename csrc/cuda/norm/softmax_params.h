#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

enum class SoftmaxKind : int32_t {
  kPlain,
  kLog,
  kSafe,  // A row of nothing but -inf gives zeros.
};

// A contiguous tensor as [outer, length, inner], whose `rows` lie along the second dimension.
struct SoftmaxTeams {
  int32_t rows;
  int32_t length;
  Divider<int32_t> inner;
  int32_t team_size;
};

}  // namespace mydev::device
