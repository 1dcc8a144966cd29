// The frame of the kernels that torch.compile generates (python/torch_mydev/compile/cuda).
#pragma once

#include "csrc/cuda/kernels/atomic.cuh"
#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

constexpr int kGeneratedThreads = 256;

// Calls body<kWidth>(first element) for this thread's share of block number `block`. Where vectors will not do, the
// thread takes as many single elements, spaced so that accesses still coalesce.
template <int kWidth, bool kAligned, class Index, class Body>
MYDEV_INLINE void for_each_group(uint32_t block, Index count, bool divisible, Body body) {
  constexpr int kPerBlock = kGeneratedThreads * kWidth;
  const Index first = Index(block) * kPerBlock;
  const int here = count - first < kPerBlock ? count - first : kPerBlock;
  const int thread = threadIdx.x;
  if constexpr (kAligned) {
    if (divisible && (count % kWidth == 0 || here == kPerBlock)) {
      if (thread * kWidth < here) body.template operator()<kWidth>(first + thread * kWidth);
      return;
    }
  }
#pragma unroll 1
  for (int i = thread; i < here; i += kGeneratedThreads) body.template operator()<1>(first + i);
}

// Calls body<kWidth>(), or body<1>() where vectors will not do.
template <int kWidth, bool kAligned, class Body>
MYDEV_INLINE void with_width(bool divisible, Body body) {
  if constexpr (kAligned) {
    if (divisible) return body.template operator()<kWidth>();
  }
  body.template operator()<1>();
}

// A team is the threads that reduce one row; its size is a power of two. All of a block must call reduce(), and each
// member gets the result. In this kind, members are neighbours.
struct RowTeam {
  int size;
  int member;

  MYDEV_INLINE explicit RowTeam(int threads) : size(threads), member(threadIdx.x & (threads - 1)) {}

  template <class Index>
  MYDEV_INLINE Index row(uint32_t block) const {
    return Index(block) * (kGeneratedThreads / size) + threadIdx.x / size;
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
      : size(threads), rows(kGeneratedThreads / threads), member(threadIdx.x / rows) {}

  template <class Index>
  MYDEV_INLINE Index row(uint32_t block) const {
    return Index(block) * rows + (threadIdx.x & (rows - 1));
  }

  template <class Combiner>
  MYDEV_INLINE typename Combiner::State reduce(typename Combiner::State state) const {
    __shared__ typename Combiner::State of_thread[kGeneratedThreads];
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

template <class T, class From>
MYDEV_INLINE void store(T* target, From value) {
  *target = cast<T>(value);
}

// An index that is too negative stays as it is, for the error to show.
MYDEV_INLINE int64_t wrapped(int64_t index, int64_t size) { return index < 0 && index >= -size ? index + size : index; }

MYDEV_INLINE bool check(bool condition, const ErrorSink& sink) {
  if (!condition) report_error(sink);
  return condition;
}

template <class T>
MYDEV_INLINE T mantissa_of(T x) {
  int32_t exponent;
  return frexp(x, exponent);
}

template <class T>
MYDEV_INLINE int32_t exponent_of(T x) {
  int32_t exponent;
  frexp(x, exponent);
  return exponent;
}

}  // namespace mydev::device
