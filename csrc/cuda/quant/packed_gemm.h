// Products with quantised weights, which stay packed and are decoded as they are read.
#pragma once

#include <optional>
#include <string_view>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// Nibbles that index `code`, the high one of each byte first. Each block of them has a scale, and runs on from row to
// row.
struct Codebook {
  // With these, block i has the scale `code[indices[i]] * scales[i / 256] + offset`.
  struct NestedScales {
    Tensor indices;
    Tensor code;
    Tensor offset;
  };

  Tensor code;
  Tensor scales;
  int64_t block_size;  // A power of two from kCodebookRun, of which rows have a multiple too.
  std::optional<NestedScales> nested = std::nullopt;
};
inline constexpr int kCodebookRun = 8;

struct PackedWeights {
  // GGUF's name, the name of a one-byte dtype, "4bit", or "int4_tiles_2", "_4" or "_8" for that many inner tiles.
  std::string_view format;
  // A matrix of single bytes, with a row for each column of the product; or, with int4 tiles, for each eight.
  Tensor bytes;
  // With int4 tiles: [groups, columns, 2] scales and zeros, in the input's dtype. A group is a power of two from 32.
  std::optional<Tensor> group_scales;
  std::optional<Codebook> codebook;  // With "4bit".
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

// Not for int4 tiles. The bytes may have any shape. `out` is contiguous and aligned, as a new tensor is.
absl::Status Dequantize(const Tensor& out, const PackedWeights& weights, Stream stream);

}  // namespace mydev::cuda
