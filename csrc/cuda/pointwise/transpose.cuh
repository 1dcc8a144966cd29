// A transposing copy. Tiles turn in shared memory, so that loads and stores both run along memory.
#pragma once

#include "csrc/cuda/kernels/types.cuh"
#include "csrc/cuda/pointwise/transpose_params.h"

namespace mydev::device {

template <class T, class Index>
__global__ void __launch_bounds__(kTransposeTile* kTransposeRows)
    transpose(const __grid_constant__ TransposePlan<Index> plan) {
  // An odd number of words in a line spreads a column over all banks.
  __shared__ T tile[kTransposeTile][kTransposeTile + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  T* to = static_cast<T*>(plan.to.data);
  const T* from = static_cast<const T*>(plan.from.data);
  Index columns = plan.columns;
  Index rows = plan.rows;
  plan.tiles.for_each_coordinate(blockIdx.x, [&](int dim, Index coordinate) {
    to += coordinate * plan.to.strides[dim];
    from += coordinate * plan.from.strides[dim];
    if (dim == 0) columns -= coordinate * kTransposeTile;
    if (dim == 1) rows -= coordinate * kTransposeTile;
  });
  const int lane = threadIdx.x;
#pragma unroll
  for (int step = 0; step < kTransposeTile; step += kTransposeRows) {
    const int column = step + threadIdx.y;
    if (column < columns && lane < rows) tile[column][lane] = from[column * plan.from_column_stride + lane];
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTransposeTile; step += kTransposeRows) {
    const int row = step + threadIdx.y;
    if (row < rows && lane < columns) to[row * plan.to_row_stride + lane] = tile[lane][row];
  }
}

}  // namespace mydev::device
