#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

constexpr int kLogSortTile = 11;
constexpr int kMergeThreads = 256;
constexpr int kMergeChunk = 1024;

// One launch of a sort of contiguous rows. Between launches a row is a list of items: a key and a position.
struct SortPass {
  const void* input;
  int64_t rows;
  int64_t row_length;

  // How the bits of an element order it.
  uint64_t sign_bit;       // Zero if unsigned.
  uint64_t infinity_bits;  // Zero for integers.
  bool descending;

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

}  // namespace mydev::device
