// Prepares moves for bytes.cuh.
#pragma once

#include "csrc/core/tensor.h"

namespace mydev::cuda {

// Two tensors of bytes, with the same sizes. Each of their elements is the first byte of a unit to move.
struct UnitMove {
  Tensor to;
  Tensor from;
  int unit_bytes;
};

// Joins neighbouring elements into units of up to 16 bytes, as far as layout and alignment allow. The tensors have the
// same sizes and dtype. Elements are joined only along dimensions for which `may_join` is not zero, and kernels may add
// multiples of the `jumps`, in elements, to either address.
UnitMove JoinIntoUnits(const Tensor& to, const Tensor& from, DimSpan may_join, DimSpan jumps = {});

}  // namespace mydev::cuda
