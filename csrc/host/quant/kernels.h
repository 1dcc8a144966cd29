#pragma once

#include <cstdint>
#include <string_view>

#include "csrc/host/instruction_set.h"

namespace mydev::host {

// Weights are decoded this many at a time.
inline constexpr int kChunk = 32;
// A group is the weights that share a scale, and a step is the groups whose scales are decoded at once.
inline constexpr int kStepGroups = 8;
// Groups are taken in pairs, a piece of this many weights from each in turn. Their integers are stored in that order.
inline constexpr int64_t kPiece = 16;

// weights[columns, depth] in some format. Each row holds the weights of one column of a product. PackedProduct() lists
// every pointer here, for compiled graphs to replace.
struct PackedWeights {
  const uint8_t* data;
  int64_t row_bytes;
  int64_t columns;
  int64_t depth;

  // The rest is for formats that keep their scales apart. "int8" has one for each row.
  const float* scales = nullptr;
  // "4bit" has one for each block of 2^block_shift weights, which runs on from row to row, and 16 values to scale.
  int block_shift = 0;
  const float* code = nullptr;
  // With these, block i has the scale `scale_code[scale_indices[i]] * scales[i / 256] + *scale_offset`.
  const uint8_t* scale_indices = nullptr;
  const float* scale_code = nullptr;
  const float* scale_offset = nullptr;
  // The int4 tiles have these instead: [blocks in a row, columns, 2].
  TypedPointer scales_and_zeros = {};
};

// Rows of integers with a scale for each group. A word is 4 bytes: two 16-bit integers, or four 8-bit ones.
struct Activations {
  int64_t stride;  // From one row to the next, in words, for each of these.
  float* words;    // Plain floats, for a format with no `quantize`.
  float* scales;
  float* sums;      // Of the group's values, after rounding.
  int32_t* starts;  // Two 16-bit sums that cancel the zero point of the weights.

  [[gnu::always_inline]] Activations At(int64_t row, int64_t group = 0, int64_t word = 0) const {
    const int64_t at = row * stride;
    return {stride, words + at + word, scales + at + group, sums + at + group, starts + at + group};
  }
};

// out[rows, begin:end] = x * weights[begin:end]^T + bias[begin:end].
struct QuantGemv {
  Activations x;
  int rows;
  const PackedWeights* weights;
  int64_t begin;
  int64_t end;
  const float* bias;
  float* out;  // Has rows of all the columns.
};

// Weights as integers, in words like those of Activations: scale * (integer - zero point) + offset.
struct Unpacked {
  float* words;
  float* scales;
  float* offsets;
};

// c[kTileRows, columns] = x * panel + (c, or the bias if there is one). It reads the whole width of the panel.
struct IntegerTile {
  Activations x;
  Unpacked panel;
  int64_t groups;
  float* c;
  int64_t c_stride;
  int columns;
  bool accumulate;
  const float* bias;
};

// Writes `count` weights of a row from `begin`, which starts a step, and fills up their last chunk.
using DecodeKernel = void (*)(const PackedWeights& weights, int64_t row, int64_t begin, int64_t count, float* out);

// The loops for one format of weights.
struct QuantKernels {
  std::string_view format;
  DecodeKernel decode;
  void (*gemv)(const QuantGemv& gemv);

  // The rest is for formats that are multiplied as integers.
  int group_size = 0;
  int group_words = 0;
  bool has_offsets = false;
  // Rounds one row, and fills up its last step with scales and sums of zero.
  void (*quantize)(const float* x, int64_t groups, const Activations& out) = nullptr;
  // From `first_group`, which starts a step. Fills up the last step's scales and offsets.
  void (*unpack)(const uint8_t* row, int64_t first_group, int64_t groups, const Unpacked& out) = nullptr;
  void (*micro_kernel)(const IntegerTile& tile) = nullptr;
};

}  // namespace mydev::host
