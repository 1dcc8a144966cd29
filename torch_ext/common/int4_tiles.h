// 4-bit weights in the layout of torch.cuda, on every engine, so that a checkpoint of them runs anywhere. (That of the
// CPU's kernels changes with the instruction set.)
//
// The tensor is int32 [columns / 8, depth / (16 * inner tiles), 32, inner tiles / 2]. Word [n, k, 4 * c + q, w] belongs
// to column 8 * n + c. Of the 32 positions from 16 * inner tiles * k + 32 * w, its nibble j holds 8 * j + 2 * q, and
// its nibble 4 + j the next. A weight is (nibble - 8) * scale + zero.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace torch_mydev {

// Checks the arguments of _weight_int4pack_mm, and returns its contiguous, unwritten result.
at::Tensor Int4ProductResult(const at::Tensor& input, const at::Tensor& tiles, int64_t group_size,
                             const at::Tensor& scales_and_zeros);

}  // namespace torch_mydev
