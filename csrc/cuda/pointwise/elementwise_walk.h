// Decides which elements each thread of the elementwise loop takes, so that memory moves in whole sectors, and once.
#pragma once

#include <optional>

#include "csrc/cuda/pointwise/elementwise_params.h"
#include "csrc/cuda/pointwise/layout.h"

namespace mydev::cuda {

// What the walk needs to know of each operand of the layout.
struct WalkedOperand {
  const Tensor* tensor;  // Null for an offset.
  bool is_read;
};

struct Walk {
  bool by_vectors = false;
  // Each thread does its work this many times, a step apart. Above 1, each operand's step follows its strides.
  int repeats = 1;
  int64_t cut = 0;  // So many of the last positions do it once less.
};

// May split and reorder the dimensions of `layout`. `width` is that of the kernel's vectors.
Walk PlanWalk(MergedLayout& layout, absl::Span<const WalkedOperand> operands, int width, int device);

// Tiles that turn one operand in shared memory.
struct Turning {
  size_t operand;
  size_t dim;  // Along which it is contiguous.
  device::TileSide sides[2];
  int64_t shared_bytes;
};

// Nothing unless that beats other walks: one side is narrow, or lines straddle sectors. The first operand is a result.
std::optional<Turning> PlanTurning(const MergedLayout& layout, absl::Span<const WalkedOperand> operands, int device);

// The dimension along which operand number `operand` is contiguous, if that is not the innermost; otherwise 0.
size_t TransposedDim(const MergedLayout& layout, size_t operand);

}  // namespace mydev::cuda
