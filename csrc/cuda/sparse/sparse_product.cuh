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

// The row that holds the entry, or the height if none does.
template <class Index>
MYDEV_INLINE int64_t row_of_entry(const Index* starts, int64_t height, int64_t entry) {
  return partition_point(int64_t{0}, height, [&](int64_t row) { return starts[row + 1] <= entry; });
}

// A thread's share of one feature of one line, which is a row or a segment. Combiner is a Sum, an ArgMax or an ArgMin.
template <class Combiner, class T, class Index>
struct ProductLane {
  using State = typename Combiner::State;
  static constexpr bool kIsSum = is_same<State, Compute<T>>;

  const SparseProduct& product;
  const int lanes = 1 << product.log_lanes, lane = threadIdx.x & (lanes - 1);
  const int64_t element = (int64_t{blockIdx.x} * kSparseThreads + threadIdx.x) >> product.log_lanes;
  const int64_t line = element / product.features, feature = element - line * product.features;
  State state = Combiner::identity();

  // A term is an entry's value times the dense element that it meets.
  MYDEV_INLINE void add_terms(int64_t begin, int64_t end) {
    const SparseRows& matrix = product.matrix;
    // The report waits for the end of the loop, so that several loads can be in flight.
    int64_t bad_column = 0;
    bool has_bad_column = false;
#pragma unroll 4
    for (int64_t entry = begin + lane; entry < end; entry += lanes) {
      const int64_t column = static_cast<const Index*>(matrix.columns)[entry];
      if (uint64_t(column) >= uint64_t(matrix.width)) {
        bad_column = column;
        has_bad_column = true;
        continue;
      }
      const Compute<T> term = load(static_cast<const T*>(matrix.values) + entry) *
                              load(static_cast<const T*>(product.dense) + column * product.features + feature);
      if constexpr (kIsSum) {
        state += term;
      } else {
        state = Combiner::combine(state, {term, entry});
      }
    }
    if (has_bad_column) report_error(matrix.bad_column, bad_column, matrix.width);
  }

  MYDEV_INLINE void add_row(int64_t begin, int64_t end) {
    const int64_t first = (begin + kSparseSegment - 1) / kSparseSegment, last = end / kSparseSegment;
    const bool has_segments = product.segments && first < last;
    add_terms(begin, has_segments ? first * kSparseSegment : end);
    if (!has_segments) return;
    // The segments come last, since a large sum would round single terms away.
    add_terms(last * kSparseSegment, end);
    const State* const segments = static_cast<const State*>(product.segments) + feature;
#pragma unroll 4
    for (int64_t i = first + lane; i < last; i += lanes)
      state = Combiner::combine(state, segments[i * product.features]);
  }
};

template <class Combiner, class T, class Index>
__global__ void __launch_bounds__(kSparseThreads) combine_segments(const __grid_constant__ SparseProduct product) {
  const SparseRows& matrix = product.matrix;
  ProductLane<Combiner, T, Index> own{product};
  const int64_t begin = own.line * kSparseSegment, end = begin + kSparseSegment;
  if (end <= matrix.entries) {
    const Index* const starts = static_cast<const Index*>(matrix.starts);
    const int64_t row = row_of_entry(starts, matrix.height, begin);
    if (row < matrix.height && end <= starts[row + 1]) own.add_terms(begin, end);
  }
  const auto state = warp_reduce<Combiner>(own.state, own.lanes);
  if (end <= matrix.entries && own.lane == 0) {
    static_cast<typename Combiner::State*>(product.segments)[own.element] = state;
  }
}

template <class Combiner, class T, class Index>
__global__ void __launch_bounds__(kSparseThreads) sparse_times_dense(const __grid_constant__ SparseProduct product) {
  const SparseRows& matrix = product.matrix;
  using Lane = ProductLane<Combiner, T, Index>;
  Lane own{product};
  if (own.line < matrix.height) {
    const Index* const starts = static_cast<const Index*>(matrix.starts);
    const int64_t begin = starts[own.line], end = starts[own.line + 1];
    if (check_row(begin, end, own.line, matrix.height, matrix.entries, matrix.bad_start)) own.add_row(begin, end);
  }
  const auto state = warp_reduce<Combiner>(own.state, own.lanes);
  if (own.line >= matrix.height || own.lane != 0) return;
  Compute<T>& out = static_cast<Compute<T>*>(product.out)[own.element];
  if constexpr (Lane::kIsSum) {
    out = state;
  } else {
    out = state.index < matrix.entries ? state.value : 0;
    static_cast<Index*>(product.chosen)[own.element] = ::min(state.index, matrix.entries);
  }
}

// For each entry of each matrix of the batch, the dot product of a row of `left` and one of `right`.
template <class T, class Index>
__global__ void __launch_bounds__(kSparseThreads)
    sampled_product(const __grid_constant__ SparseRows pattern, int64_t count, const T* left, const T* right,
                    int64_t depth, int log_lanes, Compute<T>* out) {
  const int64_t element = (int64_t{blockIdx.x} * kSparseThreads + threadIdx.x) >> log_lanes;
  const int lanes = 1 << log_lanes, lane = threadIdx.x & (lanes - 1);
  Compute<T> sum(0);
  if (element < count) {
    const int64_t batch = element / pattern.entries, entry = element - batch * pattern.entries;
    const Index* const starts = static_cast<const Index*>(pattern.starts) + batch * (pattern.height + 1);
    const int64_t row = row_of_entry(starts, pattern.height, entry);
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
  if (element < count && lane == 0) out[element] = sum;
}

}  // namespace mydev::device
