#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

constexpr int kLogSortTile = 11;
constexpr int kMergeThreads = 256;
constexpr int kMergeChunk = 1024;

// How the bits of an element order it.
struct KeyOrder {
  uint64_t sign_bit;       // Zero if unsigned.
  uint64_t infinity_bits;  // Zero for integers.
  bool descending;
};

// One launch of a sort of contiguous rows. Between launches a row is a list of items: a key and a position.
struct SortPass {
  const void* input;
  int64_t rows;
  int64_t row_length;
  KeyOrder order;

  const void* source;  // Null: the input.
  int64_t source_length;
  void* target;  // Null: the results.
  int64_t target_length;
  void* values;
  int64_t* indices;

  // Sorting tiles keeps the first 2^log_kept of each 2^log_run items. Merging joins runs of 2^log_run in pairs.
  int32_t log_run;
  int32_t log_kept;
};

constexpr int kDigitBits = 8;
constexpr int kDigitValues = 1 << kDigitBits;  // Also the threads of a block.
constexpr int kDigitScanBlocks = 32;           // For a row, which gives each digit a warp.

// How many elements a block ranks at a time.
template <int kElementSize>
constexpr int kRadixTile = kElementSize == 8 ? 2048 : 4096;

// One digit of a radix sort of contiguous rows. A block has a span of one row.
struct RadixPass {
  int64_t row_length;
  int64_t span;
  uint32_t spans;  // In a row.
  int32_t shift;
  KeyOrder order;

  const void* source;
  const uint32_t* source_positions;  // Null in the first pass.
  void* target;
  uint32_t* target_positions;  // Null in the last, which writes `indices`.
  int64_t* indices;
  int64_t target_length;

  // By row, digit and span, with one more for the whole row. The scan makes each the sum of those before it.
  uint32_t* counts;
};

}  // namespace mydev::device
