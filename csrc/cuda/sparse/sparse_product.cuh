// Products of a matrix in compressed rows with contiguous dense ones. Sums have a fixed order, and use no atomics.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/sort/search.cuh"
#include "csrc/cuda/sparse/sparse_product_params.h"

namespace mydev::device {

// Whether [begin, end) can be the entries of this row. If all rows pass, each entry is in exactly one.
MYDEV_INLINE bool check_row(int64_t begin, int64_t end, int64_t row, int64_t height, int64_t entries,
                            const ErrorSink& sink) {
  const bool is_valid =
      (row == 0 ? begin == 0 : begin >= 0) && begin <= end && (row == height - 1 ? end == entries : end <= entries);
  if (!is_valid) report_error(sink, row);
  return is_valid;
}

// Calls visit(entry, its value times the dense element that it meets) for every `step`th entry of a row.
template <class Index, class T, class Visit>
MYDEV_INLINE void for_each_term(const SparseRows& matrix, int64_t row, int first, int step, const T* dense_column,
                                int64_t features, Visit visit) {
  const Index* const starts = static_cast<const Index*>(matrix.starts);
  const int64_t begin = starts[row], end = starts[row + 1];
  if (!check_row(begin, end, row, matrix.height, matrix.entries, matrix.bad_start)) return;
  // The report waits for the end of the loop, so that several loads can be in flight.
  int64_t bad_column = 0;
  bool has_bad_column = false;
#pragma unroll 4
  for (int64_t entry = begin + first; entry < end; entry += step) {
    const int64_t column = static_cast<const Index*>(matrix.columns)[entry];
    if (uint64_t(column) < uint64_t(matrix.width)) {
      visit(entry, load(static_cast<const T*>(matrix.values) + entry) * load(dense_column + column * features));
    } else {
      bad_column = column;
      has_bad_column = true;
    }
  }
  if (has_bad_column) report_error(matrix.bad_column, bad_column, matrix.width);
}

// 2^log_lanes neighbouring threads make one element.
template <class T, class Index>
__global__ void __launch_bounds__(kSparseThreads)
    sparse_times_dense(const __grid_constant__ SparseRows matrix, const T* dense, int64_t features, int log_lanes,
                       T* out) {
  const int64_t element = (int64_t{blockIdx.x} * kSparseThreads + threadIdx.x) >> log_lanes, row = element / features;
  const int lanes = 1 << log_lanes, lane = threadIdx.x & (lanes - 1);
  Compute<T> sum(0);
  if (row < matrix.height) {
    for_each_term<Index>(matrix, row, lane, lanes, dense + (element - row * features), features,
                         [&](int64_t, Compute<T> term) { sum += term; });
  }
  sum = warp_reduce<Sum<Compute<T>>>(sum, lanes);
  if (row < matrix.height && lane == 0) out[element] = cast<T>(sum);
}

// The largest or least term in place of the sum, and its entry. An empty row gives zero, and the number of entries.
template <class Index, bool kLargest, class T>
MYDEV_INLINE Compute<T> extreme_term(const SparseRows& matrix, int64_t row, const T* dense_column, int64_t features,
                                     int64_t& chosen) {
  using Best = ArgExtreme<Compute<T>, kLargest>;
  auto best = Best::identity();
  for_each_term<Index>(matrix, row, 0, 1, dense_column, features,
                       [&](int64_t entry, Compute<T> term) { best = Best::combine(best, {term, entry}); });
  chosen = ::min(best.index, matrix.entries);
  return chosen < matrix.entries ? best.value : 0;
}

// For each entry of each matrix of the batch, the dot product of a row of `left` and one of `right`.
template <class T, class Index>
__global__ void __launch_bounds__(kSparseThreads)
    sampled_product(const __grid_constant__ SparseRows pattern, int64_t count, const T* left, const T* right,
                    int64_t depth, int log_lanes, T* out) {
  const int64_t element = (int64_t{blockIdx.x} * kSparseThreads + threadIdx.x) >> log_lanes;
  const int lanes = 1 << log_lanes, lane = threadIdx.x & (lanes - 1);
  Compute<T> sum(0);
  if (element < count) {
    const int64_t batch = element / pattern.entries, entry = element - batch * pattern.entries;
    const Index* const ends = static_cast<const Index*>(pattern.starts) + batch * (pattern.height + 1) + 1;
    const int64_t row = partition_point(int64_t{0}, pattern.height, [&](int64_t i) { return ends[i] <= entry; });
    const int64_t column = static_cast<const Index*>(pattern.columns)[element];
    if (row == pattern.height) {
      report_error(pattern.bad_start, row - 1);
    } else if (check_index(column, pattern.width, pattern.bad_column)) {
      left += (batch * pattern.height + row) * depth;
      right += (batch * pattern.width + column) * depth;
#pragma unroll 4
      for (int64_t k = lane; k < depth; k += lanes) sum += load(left + k) * load(right + k);
    }
  }
  sum = warp_reduce<Sum<Compute<T>>>(sum, lanes);
  if (element < count && lane == 0) out[element] = cast<T>(sum);
}

}  // namespace mydev::device
