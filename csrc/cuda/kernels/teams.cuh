// A team is the threads that reduce one row; its size is a power of two. All of a block must call reduce(), and each
// member gets the result.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"

namespace mydev::device {

constexpr int kTeamBlockThreads = 256;
// In this kind, members are neighbours.
struct RowTeam {
  int size;
  int member;

  MYDEV_INLINE explicit RowTeam(int threads) : size(threads), member(threadIdx.x & (threads - 1)) {}

  template <class Index>
  MYDEV_INLINE Index row(uint32_t block) const {
    return Index(block) * (kTeamBlockThreads / size) + threadIdx.x / size;
  }

  template <class Combiner>
  MYDEV_INLINE typename Combiner::State reduce(typename Combiner::State state) const {
    return block_reduce<Combiner>(state, size);
  }
};

// In this kind, neighbouring threads have neighbouring rows.
struct ColumnTeam {
  int size;
  int rows;
  int member;

  MYDEV_INLINE explicit ColumnTeam(int threads)
      : size(threads), rows(kTeamBlockThreads / threads), member(threadIdx.x / rows) {}

  template <class Index>
  MYDEV_INLINE Index row(uint32_t block) const {
    return Index(block) * rows + (threadIdx.x & (rows - 1));
  }

  template <class Combiner>
  MYDEV_INLINE typename Combiner::State reduce(typename Combiner::State state) const {
    __shared__ typename Combiner::State of_thread[kTeamBlockThreads];
    if (size == 1) return state;
    __syncthreads();  // An earlier call may still be reading.
    of_thread[threadIdx.x] = state;
    __syncthreads();
#pragma unroll 1
    for (int distance = size / 2; distance > 0; distance /= 2) {
      if (member < distance) {
        state = Combiner::combine(state, of_thread[threadIdx.x + distance * rows]);
        of_thread[threadIdx.x] = state;
      }
      __syncthreads();
    }
    return of_thread[threadIdx.x & (rows - 1)];
  }
};

}  // namespace mydev::device
