// One launch over many tensors: each block takes a chunk of one row of a TensorTable.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/optim/multi_tensor_params.h"

namespace mydev::device {

MYDEV_INLINE const TensorRow& row_of_block(const TensorTable& table) {
  int row = 0;
  for (int last = table.count - 1; row < last;) {
    const int middle = (row + last + 1) / 2;
    if (table.rows[middle].first_block <= blockIdx.x) {
      row = middle;
    } else {
      last = middle - 1;
    }
  }
  return table.rows[row];
}

// A bit for each list.
struct ListAccess {
  uint32_t read;
  uint32_t written;
};

template <class T, int kLists, int kWidth, class Body>
MYDEV_INLINE void visit_elements(const TensorRow& row, int64_t position, ListAccess access, Body& body) {
  Vector<Compute<T>, kWidth> vectors[kLists] = {};
#pragma unroll
  for (int list = 0; list < kLists; ++list) {
    if (access.read >> list & 1) {
      vectors[list] = load_vector<Compute<T>, kWidth>(static_cast<const T*>(row.data[list]) + position);
    }
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    Compute<T> values[kLists];
#pragma unroll
    for (int list = 0; list < kLists; ++list) values[list] = vectors[list][i];
    body(values);
#pragma unroll
    for (int list = 0; list < kLists; ++list) vectors[list][i] = values[list];
  }
#pragma unroll
  for (int list = 0; list < kLists; ++list) {
    if (access.written >> list & 1) store_vector(static_cast<T*>(row.data[list]) + position, vectors[list]);
  }
}

// Calls body(values) at each position of the block's chunk, with one value for each list.
template <class T, int kLists, int kWidth = 4, class Body>
MYDEV_INLINE void for_each_in_chunk(const TensorRow& row, ListAccess access, Body body) {
  const int64_t start = (blockIdx.x - row.first_block) * kListChunk;
  const int count = minimum<int64_t>(row.numel - start, kListChunk);
  int done = 0;
  if constexpr (kWidth > 1) {
    uint64_t address_bits = 0;
#pragma unroll
    for (int list = 0; list < kLists; ++list) address_bits |= reinterpret_cast<uint64_t>(row.data[list]);
    if (address_bits % alignof(Vector<T, kWidth>) == 0) done = count - count % kWidth;
#pragma unroll 1
    for (int i = threadIdx.x * kWidth; i < done; i += kListThreads * kWidth) {
      visit_elements<T, kLists, kWidth>(row, start + i, access, body);
    }
  }
#pragma unroll 1
  for (int i = done + threadIdx.x; i < count; i += kListThreads) {
    visit_elements<T, kLists, 1>(row, start + i, access, body);
  }
}

// Function::call(values[0], ..., values[kInputs], rest...)
template <class Function, int kInputs, class T, class... Rest>
MYDEV_INLINE void call_with_values(T* values, Rest... rest) {
  if constexpr (kInputs == 0) {
    Function::call(values[0], rest...);
  } else {
    call_with_values<Function, kInputs - 1>(values, values[kInputs], rest...);
  }
}

// List 0 = function(lists 1 to kInputs, *shared if kShared, the row's number if kNumber).
template <class Function, class T, int kWidth, int kInputs, bool kShared, bool kNumber>
__global__ void __launch_bounds__(kListThreads) map_lists(const __grid_constant__ TensorTable table, const T* shared) {
  const TensorRow& row = row_of_block(table);
  const auto run = [&](auto... rest) {
    for_each_in_chunk<T, kInputs + 1, kWidth>(
        row, {~1u, 1}, [&](Compute<T>* values) { call_with_values<Function, kInputs>(values, rest...); });
  };
  const auto with_number = [&](auto... rest) {
    if constexpr (kNumber) {
      run(rest..., *reinterpret_cast<const Compute<T>*>(row.number));
    } else {
      run(rest...);
    }
  };
  if constexpr (kShared) {
    with_number(load(shared));
  } else {
    with_number();
  }
}

// An order of 0 stands for infinity.
template <class T, int kOrder>
using NormCombiner = Conditional<kOrder == 0, Max<Compute<T>>, Sum<Compute<T>>>;

template <class T, int kOrder>
__global__ void __launch_bounds__(kListThreads)
    norm_chunks(const __grid_constant__ TensorTable table, Compute<T>* partials) {
  using Combiner = NormCombiner<T, kOrder>;
  Compute<T> state = 0;
  for_each_in_chunk<T, 1>(row_of_block(table), {1, 0}, [&](Compute<T>* values) {
    state = Combiner::combine(state, kOrder == 2 ? square(values[0]) : abs(values[0]));
  });
  state = block_reduce<Combiner>(state);
  if (threadIdx.x == 0) partials[blockIdx.x] = state;
}

// A block for each row, whose list 1 is the result.
template <class T, int kOrder>
__global__ void __launch_bounds__(kListThreads)
    norm_rows(const __grid_constant__ TensorTable table, const Compute<T>* partials) {
  using Combiner = NormCombiner<T, kOrder>;
  const TensorRow& row = table.rows[blockIdx.x];
  Compute<T> state = 0;
  for (int64_t chunk = threadIdx.x; chunk * kListChunk < row.numel; chunk += kListThreads) {
    state = Combiner::combine(state, partials[row.first_block + chunk]);
  }
  state = block_reduce<Combiner>(state);
  if (threadIdx.x == 0) *static_cast<T*>(row.data[1]) = cast<T>(kOrder == 2 ? sqrt(state) : state);
}

}  // namespace mydev::device
