// Embedding bags, as functions for the elementwise loop. Plain embeddings are gathers.
#pragma once

#include "csrc/cuda/index/embedding_params.h"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// One column of one bag. `table` points to that column in the first row.
template <class Index, class T>
MYDEV_INLINE Compute<T> reduce_bag(const T* table, int64_t bag, int64_t column, const Bags& bags) {
  const auto* offsets = static_cast<const Index*>(bags.offsets);
  const int64_t begin = offsets[bag];
  int64_t end = bag + 1 < bags.offset_count ? offsets[bag + 1] : bags.index_count;
  const bool bad_begin = begin < 0 || begin > bags.index_count || (bag == 0 && begin != 0);
  if (bad_begin || end < begin || end > bags.index_count) {
    report_error(bags.bad_offset, bad_begin ? begin : end, bags.index_count);
    end = begin;
  }

  Compute<T> total = 0;
  int64_t size = 0;
  int64_t argmax = -1;
#pragma unroll 1
  for (int64_t i = begin; i < end; ++i) {
    const int64_t row = static_cast<const Index*>(bags.indices)[i];
    if (!check_index(row, bags.rows, bags.bad_index) || row == bags.padding_row) continue;
    const Compute<T> value = load(table + row * bags.row_stride);
    if (bags.mode != BagMode::kMax) {
      total += bags.scales ? value * load(static_cast<const T*>(bags.scales) + i) : value;
    } else if (size == 0 || value > total) {
      total = value;
      argmax = row;
    }
    ++size;
  }

  if (column == 0) static_cast<Index*>(bags.sizes)[bag] = size;
  if (bags.mode == BagMode::kMax) static_cast<Index*>(bags.argmax)[bag * bags.columns + column] = argmax;
  return bags.mode == BagMode::kMean && size > 0 ? total / size : total;
}

// The last bag that starts at or before `position`.
template <class Index>
MYDEV_INLINE int64_t find_bag(int64_t position, const Index* offsets, int64_t count) {
  int64_t low = 0;
  for (int64_t high = count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (offsets[middle] <= position ? low : high) = middle;
  }
  return low;
}

}  // namespace mydev::device
