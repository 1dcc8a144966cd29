#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

constexpr int kSectorBytes = 32;
constexpr int kTurningThreads = 512;

// The positions below `uncut` are worked on `count` times, a step apart, and the others once less.
template <class Index>
struct Repeats {
  Index uncut;
  int32_t count;
};

// How a tile's lines along one dimension are dealt out to threads.
struct TileSide {
  int32_t length;
  Divider<int32_t> slots;  // For each line. With more than its length, it is shifted so that warps start on sectors.
  int32_t cell_stride;     // In shared memory.
};

// The result is contiguous along dimension 0, and the operand that is turned along dimension 1.
template <class Index>
struct TurningPlan {
  Shape<Index> tiles;
  Index sizes[2];
  TileSide sides[2];
};

}  // namespace mydev::device
