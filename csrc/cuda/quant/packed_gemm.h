// Products with quantised weights, which stay packed and are decoded as they are read.
#pragma once

#include <optional>
#include <string_view>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct PackedWeights {
  // GGUF's name, the name of a one-byte dtype, or "int4_tiles_2", "_4" or "_8" for that many inner tiles.
  std::string_view format;
  // A matrix of single bytes, with a row for each column of the product; or, with int4 tiles, for each eight.
  Tensor bytes;
  // With int4 tiles: [groups, columns, 2] scales and zeros, in the input's dtype. A group is a power of two from 32.
  std::optional<Tensor> group_scales;
};

struct PackedGemmOptions {
  std::optional<Tensor> bias;  // All three are vectors, or broadcast to them.
  std::optional<Tensor> column_scales;
  std::optional<Tensor> row_scales;  // Only beside column scales.
  bool allow_tf32 = false;
};

// out = row_scales * column_scales * (input x the weights, transposed) + bias, for matrices with any strides.
// `input` is float32, float16 or bfloat16. `out` is the same or float32, and overlaps no operand.
absl::Status PackedGemm(const Tensor& out, const Tensor& input, const PackedWeights& weights,
                        const PackedGemmOptions& options, Stream stream);

// Decodes blocks that hold their own scales. `out` is contiguous and aligned, as a new tensor is.
absl::Status DequantizeBlocks(const Tensor& out, const Tensor& blocks, std::string_view format, Stream stream);

}  // namespace mydev::cuda
